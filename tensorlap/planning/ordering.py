"""Orders the products in a network of arrays.

Those that cannot be a mistake come first: products that the plan already has, and those that only shrink
an array. opt_einsum orders the rest.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import combinations

from opt_einsum.paths import DynamicProgramming, greedy

from tensorlap.algebra.diagram import Index
from tensorlap.planning.builder import Builder, Operand

_MOST_FOR_EXACT_SEARCH = 10
_MOST_TO_SIMPLIFY = 400


def holders_of(operands: Sequence[Operand]) -> dict[Index, list[int]]:
    """For each index, the position of the operand at each of its ends."""
    holders: dict[Index, list[int]] = {}
    for position, operand in enumerate(operands):
        for index in operand.indices:
            holders.setdefault(index, []).append(position)
    return holders


def _needed(operands: Sequence[Operand], ends: Counter[Index], keep: Collection[Index]) -> list[Index]:
    """The indices of these operands that the result, or the rest of the network, still needs."""
    here = Counter(index for operand in operands for index in operand.indices)
    return [index for index, count in here.items() if index in keep or ends[index] > count]


def simplified(
    builder: Builder, operands: Sequence[Operand], keep: Collection[Index], reuse: bool = True
) -> list[Operand]:
    ends = Counter(index for operand in operands for index in operand.indices)
    network = [builder.reduce(operand, _needed([operand], ends, keep)) for operand in operands]

    def safe_products() -> Iterator[tuple[bool, int, int, int, Operand]]:
        ends = Counter(index for operand in network for index in operand.indices)
        neighbours = (combinations(held[:_MOST_FOR_EXACT_SEARCH], 2) for held in holders_of(network).values())
        for p, q in {pair for pairs in neighbours for pair in pairs}:
            left, right = set(network[p].indices), set(network[q].indices)
            if p != q:
                needed = _needed([network[p], network[q]], ends, keep)
                shrinks = left == right or (
                    (left < right or right < left) and len(needed) < len(left | right)
                )
                if shrinks or (reuse and builder.committed.issuperset((network[p].step, network[q].step))):
                    product = builder.multiply(network[p], network[q], needed)
                    largest = max(network[p].step.size, network[q].step.size)
                    if shrinks or (product.step in builder.committed and product.step.size <= largest):
                        yield product.step not in builder.committed, product.step.flops, p, q, product

    while 2 < len(network) <= _MOST_TO_SIMPLIFY and (best := min(safe_products(), default=None)):
        *_, p, q, network[p] = best
        del network[q]
    return network


def ordered(builder: Builder, operands: Sequence[Operand], keep: Collection[Index]) -> Operand:
    network = list(operands)
    ends = Counter(index for operand in network for index in operand.indices)
    path: Sequence[Sequence[int]] = [range(len(network))]
    if len(network) > 2:
        name = {index: f"i{k}" for k, index in enumerate(ends)}
        sizes = {name[index]: n for step, indices in network for index, n in zip(indices, step.shape)}
        inputs = tuple(frozenset(name[index] for index in operand.indices) for operand in network)
        path = _path(inputs, frozenset(name[i] for i in keep if i in name), tuple(sizes.items()))

    def product_of(left: Operand, right: Operand) -> Operand:
        return builder.multiply(left, right, _needed([left, right], ends, keep))

    for positions in path:
        product, *others = [network.pop(position) for position in sorted(positions, reverse=True)]
        for other in others:
            pair, product = (product, other), product_of(product, other)
            ends.subtract(index for operand in pair for index in operand.indices)
            ends.update(product.indices)
        # opt_einsum does not know that a product which occurs twice is free the second time.
        steps = (
            {operand.step for operand in pair} if others and len(network) <= _MOST_FOR_EXACT_SEARCH else ()
        )
        for left, right in combinations([operand for operand in network if operand.step in steps], 2):
            if {left.step, right.step} == steps and (twin := product_of(left, right)).step is product.step:
                network.remove(left)
                network.remove(right)
                return ordered(builder, [*network, product, twin], keep)
        network.append(product)
    return builder.reduce(network[0], keep)


@lru_cache(maxsize=4096)
def _path(
    inputs: tuple[frozenset[str], ...], output: frozenset[str], sizes: tuple[tuple[str, int], ...]
) -> list[tuple[int, ...]]:
    # "combo" charges for the size of each intermediate as well as for flops, as memory traffic does.
    search = DynamicProgramming(minimize="combo-16") if len(inputs) <= _MOST_FOR_EXACT_SEARCH else greedy
    # At d = 1 all orders cost the same, and a careless one would pass NumPy's limit on axes.
    return search(list(inputs), output, {index: max(size, 2) for index, size in sizes})
