"""The one way that kernels are compiled."""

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
