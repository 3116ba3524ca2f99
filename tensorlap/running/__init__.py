"""Plan and arrays to arrays: input checks, kernels and array libraries."""
