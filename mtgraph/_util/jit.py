"""The one way that kernels are compiled, and the instructions that numba lacks."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered so that loops vectorise; infinities and NaN keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz"}

LINE = 16
"""The float32 numbers in a cache line, which cost no more to multiply than one of them."""


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and cache it on disk where that is possible.

    Kernels release the GIL and are threaded from outside, because numba's own thread pools do
    not survive concurrent callers or a fork. The cache notices edits to a kernel's own file only,
    so a kernel calls no kernel of another file.
    """
    return _compiled(function, fastmath=_FAST_MATH)


def strict_kernel(function: Function) -> Function:
    """A `kernel` that rounds each operation as it is written, and can make no array.

    It counts no references to arrays, which would cost more than a small helper's own work.
    """
    return _compiled(function, fastmath=False, forceinline=True, _nrt=False)


def _prefetch(typing_context: Any, array: Any, place: Any) -> Any:
    """In a kernel, ``prefetch(array, place)`` starts to load an entry that is needed soon."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(start, [arguments[1]]), cgutils.voidptr_t)
        options = [cgutils.int32_t(value) for value in (0, 3, 1)]  # read, keep close, data
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *options])

    return numba.void(array, place), build


prefetch: Callable[..., None] = intrinsic(_prefetch)


def _add_line(typing_context: Any, sums: Any, line: Any, factor: Any, B: Any, start: Any) -> Any:
    """In a kernel, ``sums.flat[line * LINE:][:LINE] += factor * B.flat[start:][:LINE]``.

    Both arrays are contiguous float32. numba would leave so short a loop scalar.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), LINE)
        lines = context.make_array(sums)(context, builder, arguments[0]).data
        entries = context.make_array(B)(context, builder, arguments[3]).data
        target = builder.gep(builder.bitcast(lines, vector.as_pointer()), [arguments[1]])
        source = builder.bitcast(builder.gep(entries, [arguments[4]]), vector.as_pointer())
        first = builder.insert_element(vector(None), arguments[2], cgutils.int32_t(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LINE)(None))
        terms = builder.fmul(factors, builder.load(source, align=4), flags=["contract"])
        total = builder.fadd(builder.load(target, align=4), terms, flags=["contract"])
        builder.store(total, target, align=4)

    return numba.void(sums, numba.intp, numba.float32, B, numba.intp), build


add_line: Callable[..., None] = intrinsic(_add_line)


def _compiled(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError, OSError):  # no writable cache directory
        dispatcher._cache = _OptionalCache(function)  # noqa: SLF001 (all that cache=True does)
    return cast(Function, dispatcher)


class _OptionalCache(FunctionCache):
    """numba's cache, except that a damaged file or a full disk only costs a compilation.

    numba would also start its whole compiler to load a kernel, which takes a fifth of a second.
    Compiled code needs only the runtime, as long as it hashes no string.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()  # so that the new compilation replaces it
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # saving reads the index first
            super().save_overload(sig, data)
