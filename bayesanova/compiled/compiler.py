"""Turning kernels into object code. Only a child process imports this, since it alters Numba.

Numba translates each function into LLVM's language. Left alone it would also optimise each one and
make machine code for it, again inside each of its callers. Here that is done once, for the whole
kernel, and the result needs nothing but the C library.
"""

import gc
import pickle
import sys
from collections.abc import Callable, Sequence
from functools import cache
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, typing
from numba.core.imputils import lower_constant
from numba.core.typing.templates import AttributeTemplate
from numba.np.arrayobj import populate_array

from bayesanova.compiled.kernels import KERNELS, Kernel, target_machine
from bayesanova.compiled.reach import reached
from bayesanova.compiled.signature import Array, Function, Kind, Random, Record, Scalar

_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    # Sums may be reordered, but infinities and NaN keep their meaning.
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
    # No reference counts, and so no allocation.
    "_nrt": False,
}
_WORD, _STATUS, _DOUBLE = ir.IntType(64), ir.IntType(32), ir.DoubleType()
_ENTRY = ir.FunctionType(_STATUS, [_WORD.as_pointer(), _DOUBLE.as_pointer()])


def compile_wanted(wanted: Sequence[tuple[bytes, str]]) -> dict[str, bytes]:
    """Object code for the kernels with these pickled origins and keys."""
    gc.disable()  # Numba makes millions of objects that live as long as this process.
    _skip_machine_code()
    for origin, _ in wanted:
        pickle.loads(origin)()
    known = {each.key: each for each in KERNELS}
    if any(key not in known for _, key in wanted):
        sys.exit("bayesanova's files have changed since it was imported. Restart Python.")
    return {key: _object_code(_translate(known[key]), key) for _, key in wanted}


def _skip_machine_code() -> None:
    """Stop Numba once it has translated a function, before it links, optimises and loads it."""
    library = codegen.JITCodeLibrary
    library._optimize_functions = codegen.JITCPUCodegen.set_env = lambda *_: None
    library.finalize = lambda self: setattr(self, "_finalized", True)


@cache
def _register(function: FunctionType) -> None:
    """Let compiled code call a plain function."""
    body = getattr(function, "compiled_as", function)
    # A stand-in is there for speed, and a loop that calls anything is not vectorised.
    options = _OPTIONS | {"forceinline": body is not function}
    extending.overload(function, jit_options=options, strict=False)(lambda *_: body)


def _translate(kernel: Kernel) -> Any:
    """An LLVM module with the kernel, all that it calls, and an entry point named by its key."""
    for _, _, value in reached(kernel.function):
        if isinstance(value, FunctionType):
            _register(value)
    parameters = tuple(map(_numba_type, kernel.parameters.kinds))
    compiled = numba.njit(parameters, **_OPTIONS)(kernel.function).overloads[parameters]
    context, returns = compiled.target_context, compiled.signature.return_type

    wrapper = context.create_module("entry")
    entry = ir.Function(wrapper, _ENTRY, kernel.key)
    builder = ir.IRBuilder(entry.append_basic_block())
    words, result = entry.args
    arguments = [
        _read(context, builder, kind, _after(builder, words, start))
        for kind, start in kernel.parameters.places()
    ]
    callee = context.declare_function(wrapper, compiled.fndesc)
    status, value = context.call_conv.call_function(builder, callee, returns, parameters, arguments)
    if returns != types.none:
        builder.store(context.cast(builder, value, returns, types.float64), result)
    builder.ret(builder.zext(status.is_error, _STATUS))

    module, libraries = llvm.parse_assembly(str(wrapper)), [compiled.library]
    for library in libraries:
        module.link_in(library._final_module, preserve=True)
        libraries += dict.fromkeys(x for x in library._linking_libraries if x not in libraries)
    return module


def _object_code(module: Any, entry: str) -> bytes:
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != entry:
            value.linkage = "internal"
    machine = target_machine()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = True
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    # Loading code that names a missing symbol would abort the user's process.
    for value in (*module.functions, *module.global_variables):
        if value.is_declaration and value.name.lstrip("_").startswith(("numba", "NRT", "Py")):
            sys.exit(f"{entry} needs {value.name}, but a kernel may call only the C library.")
    return bytes(machine.emit_object(module))


class _RecordType(types.Type):  # type: ignore[misc]
    """A named tuple as a pointer to its words. Numba would pass each of them separately."""

    def __init__(self, record: Record) -> None:
        self.fields = dict(zip(record.names, record.places(), strict=True))
        super().__init__(f"Record{_number(record)}({record.names[0]}, ...)")


class _FunctionType(types.Callable):  # type: ignore[misc]
    """The address of a kernel that is compiled apart from its caller."""

    def __init__(self, function: Function) -> None:
        self.parameters = Record((), function.parameters)
        super().__init__(f"Kernel{_number(function)}")

    def get_call_type(self, context: Any, arguments: Any, _: Any) -> Any:
        wanted = list(map(_numba_type, self.parameters.kinds))
        if len(arguments) == len(wanted) and all(map(context.can_convert, arguments, wanted)):
            return typing.signature(types.float64, *wanted, recvr=self)
        return None

    def get_call_signatures(self) -> tuple[tuple[()], bool]:
        return (), True

    def get_impl_key(self, _: Any) -> type:
        return _FunctionType


_numbers: dict[Kind, int] = {}


def _number(kind: Kind) -> int:
    """Numba tells types apart by their names."""
    return _numbers.setdefault(kind, len(_numbers))


@cache
def _numba_type(kind: Kind) -> Any:
    match kind:
        case Scalar(name):
            return {"int": types.int64, "bool": types.boolean, "float": types.float64}[name]
        case Array(dtype, ndim):
            return types.Array(numba.from_dtype(dtype), ndim, "C")
        case Random():
            return types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
        case Record():
            return _RecordType(kind)
        case Function():
            return _FunctionType(kind)


def _after(builder: Any, words: Any, count: int) -> Any:
    return builder.gep(words, [_WORD(count)], inbounds=True)


def _read(context: Any, builder: Any, kind: Kind, words: Any) -> Any:
    """The value of this kind that starts at `words`."""

    def word(index: int, start: Any = words) -> Any:
        loaded = builder.load(_after(builder, start, index))
        # The words never change during a call, so LLVM may read them outside the loops.
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
        return loaded

    numba_type = _numba_type(kind)
    match kind:
        case Record():
            return builder.inttoptr(word(0), words.type)
        case Function():
            return builder.inttoptr(word(0), _ENTRY.as_pointer())
        case Scalar("float"):
            return builder.bitcast(word(0), _DOUBLE)
        case Scalar("bool"):
            return cgutils.is_not_null(builder, word(0))
        case Scalar():
            return word(0)
        case Array(dtype, ndim):
            array = context.make_array(numba_type)(context, builder)
            shape, strides = [word(1 + axis) for axis in range(ndim)], [_WORD(dtype.itemsize)]
            for length in shape[:0:-1]:
                strides.insert(0, builder.mul(strides[0], length))
            data = builder.inttoptr(word(0), array.data.type)
            populate_array(array, data, shape, strides, _WORD(dtype.itemsize), meminfo=None)
            return array._getvalue()
        case Random():
            bitgen = builder.inttoptr(word(0), words.type)
            bits_type = types.NumPyRandomBitGeneratorType("bit_generator")
            bits = cgutils.create_struct_proxy(bits_type)(context, builder)
            members = ("state", "fnptr_next_uint64", "fnptr_next_uint32", "fnptr_next_double")
            bits.bit_generator = word(0)
            for index, member in enumerate(members):
                setattr(bits, member, word(index, bitgen))
            generator = cgutils.create_struct_proxy(numba_type)(context, builder)
            generator.bit_generator = bits._getvalue()
            return generator._getvalue()


def _words_of(context: Any, builder: Any, kind: Kind, value: Any) -> list[Any]:
    """The reverse of `_read`, for a call from one kernel to another."""
    match kind:
        case Record() | Function():
            return [builder.ptrtoint(value, _WORD)]
        case Scalar("float"):
            return [builder.bitcast(value, _WORD)]
        case Scalar():
            return [context.cast(builder, value, _numba_type(kind), types.int64)]
        case Array():
            array = context.make_array(_numba_type(kind))(context, builder, value)
            shape = cgutils.unpack_tuple(builder, array.shape)
            return [builder.ptrtoint(array.data, _WORD), *shape]
        case Random():
            generator = cgutils.create_struct_proxy(_numba_type(kind))(context, builder, value)
            bits_type = types.NumPyRandomBitGeneratorType("bit_generator")
            bits = cgutils.create_struct_proxy(bits_type)(context, builder, generator.bit_generator)
            return [bits.bit_generator]


def _pointer_model(pointee: Any) -> Callable[[Any, Any], Any]:
    return lambda manager, kind: extending.models.PrimitiveModel(
        manager, kind, pointee.as_pointer()
    )


extending.register_model(_RecordType)(_pointer_model(_WORD))
extending.register_model(_FunctionType)(_pointer_model(_ENTRY))


@extending.infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _RecordType

    def generic_resolve(self, record: _RecordType, name: str) -> Any:
        return _numba_type(record.fields[name][0]) if name in record.fields else None


@extending.lower_getattr_generic(_RecordType)  # type: ignore[untyped-decorator]
def _get_field(context: Any, builder: Any, record: _RecordType, words: Any, name: str) -> Any:
    kind, start = record.fields[name]
    return _read(context, builder, kind, _after(builder, words, start))


@extending.typeof_impl.register(Kernel)  # type: ignore[untyped-decorator]
def _type_of_kernel(kernel: Kernel, _: Any) -> Any:
    return _numba_type(Function(kernel.parameters.kinds))


@lower_constant(_FunctionType)  # type: ignore[untyped-decorator]
def _name_kernel(_context: Any, builder: Any, _type: Any, kernel: Kernel) -> Any:
    """A kernel that another calls by name is a symbol, which is resolved as both are loaded."""
    return cgutils.get_or_insert_function(builder.module, _ENTRY, kernel.key)


@extending.lower_builtin(_FunctionType, _FunctionType, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
def _call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    parameters = signature.args[0].parameters
    words = cgutils.alloca_once(builder, _WORD, size=len(parameters.layout))
    for (kind, start), value in zip(parameters.places(), values[1:], strict=True):
        for index, word in enumerate(_words_of(context, builder, kind, value), start):
            builder.store(word, _after(builder, words, index))
    result = cgutils.alloca_once_value(builder, _DOUBLE(0))
    status = builder.call(values[0], [words, result])
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, status)):
        context.call_conv.return_user_exc(builder, IndexError)
    return builder.load(result)
