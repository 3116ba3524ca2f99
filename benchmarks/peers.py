"""What tensorlap is timed against: opt_einsum, jax.jit of it, and FORM."""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from opt_einsum import RandomGreedy, contract_expression, get_symbol


def _operands(term, factored):
    """For each operand of a term: its (function, order, part), and its indices. Order 0 is h's inverse."""
    operands, offset = [], 20
    for diagram, exponent in sorted(term.monomial.parts, key=lambda part: part[0].key):
        for _ in range(exponent):
            for head, indices in diagram.factors:
                name, order = ("h", 0) if head.inverts else (head.name, head.rank)
                letters = "".join(i if isinstance(i, str) else get_symbol(offset + i) for i in indices)
                if factored and order:
                    row = get_symbol(200 + len(operands))
                    operands += [((name, order, "w"), row), *(((name, order, "X"), row + i) for i in letters)]
                else:
                    operands.append(((name, order, "dense"), letters))
            offset += sum(head.rank for head, _ in diagram.factors)
    return operands


def einsum_peer(expansion, inputs, xp=np):
    """One cached opt_einsum expression for each merged diagram. It is called as tensorlap's formula is."""
    factored = hasattr(inputs["h"][2], "X")
    batch = "" if factored or inputs["h"][2].ndim == 2 else get_symbol(500)

    def arrays_of(h, **others):
        if factored:
            arrays = {("h", k, part): getattr(tensor, part) for k, tensor in h.items() for part in "Xw"}
        else:
            arrays = {(name, k, "dense"): a for name, f in (others | {"h": h}).items() for k, a in f.items()}
        return arrays | {("h", 0, "dense"): xp.linalg.inv((h[2].X.T * h[2].w) @ h[2].X if factored else h[2])}

    shapes = {
        key: array.shape for key, array in arrays_of(**{k: x for k, x in inputs.items() if k != "n"}).items()
    }
    terms = []
    for term in expansion:
        keys, subscripts = zip(*_operands(term, factored))
        free = "".join(sorted(label for diagram, _ in term.monomial.parts for label in diagram.labels))
        equation = ",".join(batch + letters for letters in subscripts) + "->" + batch + free
        # The exact search would take hours on a factored term's twenty operands.
        search = RandomGreedy(max_repeats=128) if factored else "dp"
        expression = contract_expression(equation, *map(shapes.get, keys), optimize=search)
        terms.append((float(term.coefficient), int(term.power), expression, keys))

    def evaluate(n=1, **functions):
        arrays = arrays_of(**functions)
        return sum(c * n**power * expression(*map(arrays.get, keys)) for c, power, expression, keys in terms)

    return evaluate


def jax_peer(expansion, h, n):
    """The same under jax.jit, with its inputs already JAX arrays. Takes no arguments."""
    import jax

    jax.config.update("jax_enable_x64", True)
    arrays = {order: jax.numpy.asarray(array) for order, array in h.items()}
    jitted = jax.jit(einsum_peer(expansion, {"h": arrays}, jax.numpy))
    return lambda: jitted(h=arrays, n=n).block_until_ready()


def form_executable():
    return shutil.which("form", path=str(Path(sys.executable).parent)) or shutil.which("form")


def _run_form(program):
    """The seconds that FORM reports for itself, less than its process takes, and its number of terms."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.frm").write_text(program)
        start = time.perf_counter()
        output = subprocess.run(
            [form_executable(), "job.frm"], cwd=folder, capture_output=True, text=True, check=True
        ).stdout
        wall = time.perf_counter() - start
    reported = re.search(r"sec out of ([\d.]+) sec", output)
    return float(reported[1]) if reported else wall, int(re.findall(r"Terms in output =\s*(\d+)", output)[-1])


def form_log_series(order):
    """Connected vacuum diagrams of a scalar model with vertices of degree 3 to 2k + 2, at k + 1 loops."""
    vertices = "\n".join(f"Vertex {','.join(['phi'] * k)}: g^{k - 2};" for k in range(3, 2 * order + 3))
    return _run_form(f"""Symbol g;
Vector q1,...,q4,p1,...,p40;
Set external: q1,...,q4;
Set internal: p1,...,p40;
Set nothing:;
Model scalar;
Particle phi,1;
{vertices}
EndModel;
Local F = diagrams_(scalar,nothing,nothing,external,internal,{order + 1},0);
.end
""")


def form_cubic_pairings(factors):
    """`factors` cubic tensors against one moment, by `dd_` and `renumber 1`.

    The cheap `renumber 0` goes first, so that the exact one has hundreds of terms to try and not a million.
    """
    vectors = ",".join(f"p{k},p{k},p{k}" for k in range(1, factors + 1))
    indices = "\n".join(f"id e(?a,p{k},?b) = e(?a,i{k},?b);" for k in range(1, factors + 1) for _ in range(2))
    return _run_form(f"""Vector p1,...,p{factors},u,v;
Index i1,...,i{factors};
CFunction e,edge(symmetric);
Local F = dd_({vectors});
id u?.v? = e(u,v);
{indices}
id e(?a) = edge(?a);
sum i1,...,i{factors};
.sort
renumber 0;
.sort
renumber 1;
.end
""")
