"""Calling kernels, and finding their code: in the package, in the user's cache, or afresh."""

import ctypes
import hashlib
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property, partial
from importlib import import_module
from pathlib import Path
from threading import Event, RLock
from types import FunctionType, ModuleType
from typing import Any, cast

from bayesanova.compiled.interpreted import interpret
from bayesanova.compiled.reach import reached
from bayesanova.compiled.signature import Held, Record, record_of
from bayesanova.workers import cores

HERE = Path(__file__).parent
# The build puts its object code here.
BUILT = HERE / "built"
# Every kernel of the modules imported so far.
KERNELS: list["Kernel"] = []

# int kernel(const int64_t *arguments, double *result), which returns 0 unless it raised.
_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p, ctypes.POINTER(ctypes.c_double))
_X86_64_V3 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
_LONGEST_WAIT = 60
_lock = RLock()
# Machine code cannot call Python, so once any kernel lacks its code, all are interpreted.
_interpreting = Event()


class Kernel:
    """A function that runs as machine code, and releases the GIL. Its result is a float."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.entry: Any = None
        # What the compiler's process must call for this kernel to exist there too.
        self.origin: Callable[[], object] = partial(import_module, function.__module__)

    def __repr__(self) -> str:
        return f"{self.function.__module__}.{self.function.__qualname__}"

    def __call__(self, *arguments: Any) -> float:
        if self.entry is None:
            load_kernels()
        held = Held()
        words = b"" if _interpreting.is_set() else self.parameters.pack(arguments, held)
        # Packing loads any kernel among the arguments, which may fail too.
        if _interpreting.is_set():
            return interpret(self.function, arguments)
        result = ctypes.c_double()
        if self.entry(words, result):
            raise IndexError(f"{self} went outside an array, or unpacked one of the wrong length.")
        for original, copy in held.read_only:
            if original.tobytes() != copy.tobytes():
                raise ValueError(f"{self} writes to an array that is read-only.")
        return result.value

    @cached_property
    def parameters(self) -> Record:
        return record_of(self.function)

    @cached_property
    def address(self) -> int:
        load_kernels()
        return ctypes.cast(self.entry, ctypes.c_void_p).value or 0

    @cached_property
    def key(self) -> str:
        """A name for the object code, which changes with anything that could change the code.

        That is the file of each function that the kernel reaches, each constant that those read,
        the layout of the arguments, the compiler's own source and the kind of machine. The versions
        of Python and Numba do not count, since the code calls neither.
        """
        facts = {repr(self.parameters), *target(), _compiler_digest()}
        for user, name, value in reached(self.function):
            if isinstance(value, FunctionType):
                code = getattr(value, "compiled_as", value).__code__
                value = code.co_qualname, code.co_firstlineno, _digest(code.co_filename)
            elif isinstance(value, Kernel):
                value = value.key
            elif isinstance(value, ModuleType):
                is_ours = value.__name__.startswith("bayesanova.")
                value = _digest(str(value.__file__)) if is_ours else value.__name__
            elif isinstance(value, type):
                value = value.__qualname__, getattr(value, "_fields", ())
            elif hasattr(value, "tolist"):
                value = value.tolist()
            facts.add(repr((user, name, value)))
        text = "\n".join(sorted(facts))
        return f"{self.function.__name__}_{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Make a function a `Kernel`. `signature.py` lists the annotations that it may have."""
    KERNELS.append(made := Kernel(cast(FunctionType, function)))
    return cast(F, made)


@cache
def _digest(source: str | Path) -> str:
    return hashlib.sha256(Path(source).read_bytes()).hexdigest()


@cache
def _compiler_digest() -> str:
    return "".join(map(_digest, sorted(HERE.glob("*.py"))))


@cache
def target() -> tuple[str, str, str]:
    """The platform, the CPU level, and "checked" if indices are to be checked.

    One level serves most x86 processors since 2015, so that a wheel's code fits most machines.
    """
    import llvmlite.binding as llvm

    # On macOS the triple ends with the system's release, which the code does not depend on.
    triple, cpu = re.sub(r"\d+(\.\d+)+$", "", llvm.get_process_triple()), "generic"
    if triple.startswith("x86_64"):
        with suppress(RuntimeError):
            features = llvm.get_host_cpu_features()
            cpu = "x86-64-v3" if all(map(features.get, _X86_64_V3)) else "x86-64"
    return triple, cpu, "checked" if os.environ.get("NUMBA_BOUNDSCHECK") == "1" else ""


def target_machine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu = llvm.get_process_triple(), target()[1]
    # These are the relocations that Numba asks for when it loads code into memory.
    reloc = {"x86": "static", "ppc": "pic", "pow": "pic"}.get(triple[:3], "default")
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, opt=2, reloc=reloc, codemodel="jitdefault", jit=True
    )


@cache
def _engine() -> Any:
    import llvmlite.binding as llvm

    # Where a policy forbids executable memory, loading would succeed and the first call crash.
    llvm.check_jit_execution()
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())


def load_kernels() -> bool:
    """Make every kernel imported so far ready to call. False if they must be interpreted.

    A kernel calls this itself. Call it before starting threads too, since Ctrl-C cannot reach them.
    """
    if _interpreting.is_set():
        return False
    imported = []
    for each in KERNELS:
        if each.entry is None:
            # Another thread may be halfway through the module, which would give a wrong key.
            import_module(each.function.__module__)
            imported.append(each)
    with _lock:
        waiting = [each for each in imported if each.entry is None]
        if waiting and not _interpreting.is_set():
            try:
                _load(waiting)
            except Exception as error:
                _interpreting.set()
                _say(f"the sampler runs as plain Python, which is much slower: {_cause(error)}")
    return not _interpreting.is_set()


def _load(kernels: Sequence[Kernel]) -> None:
    import llvmlite.binding as llvm

    engine = _engine()
    for key, code in object_code(kernels).items():
        if not engine.get_function_address(key):
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    for each in kernels:
        each.entry = _PROTOTYPE(engine.get_function_address(each.key))


def _cause(error: Exception) -> str:
    """One line, or in development mode all that the compiler wrote."""
    lines = str(error).strip().splitlines() or [repr(error)]
    return "\n".join(lines) if sys.flags.dev_mode else lines[-1]


def _say(line: str) -> None:
    if sys.stderr is not None:
        with suppress(OSError):
            print(f"bayesanova: {line}", file=sys.stderr)


def object_code(kernels: Sequence[Kernel]) -> dict[str, bytes]:
    """Each kernel's code, by its key. An unusable cache costs only the time to compile."""
    found: dict[str, bytes] = {}

    def missing_from(folder: Path | None) -> list[Kernel]:
        for each in kernels:
            if folder and each.key not in found and (code := _read(folder, each.key)):
                found[each.key] = code
        return [each for each in kernels if each.key not in found]

    if missing_from(BUILT) and missing_from(folder := _cache_folder()):
        with _turn_to_compile(folder):
            if missing := missing_from(folder):
                _say("compiling the sampler for this machine...")
                for key, code in compile_apart(missing).items():
                    found[key] = code
                    with suppress(OSError):
                        if folder:
                            write(folder, key, code)
    return found


def _cache_folder() -> Path | None:
    from platformdirs import user_cache_path

    if chosen := os.environ.get("BAYESANOVA_CACHE_DIR"):
        return Path(chosen)
    with suppress(RuntimeError, OSError):
        # Without a home folder, the path starts with a literal "~".
        if (folder := user_cache_path("bayesanova", appauthor=False)).is_absolute():
            return folder
    return None


@contextmanager
def _turn_to_compile(folder: Path | None) -> Iterator[None]:
    """Let one of many processes that start together compile for them all."""
    from filelock import FileLock

    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(folder / "lock", timeout=_LONGEST_WAIT))
        yield


def write(folder: Path, key: str, code: bytes) -> None:
    """Store code behind a checksum, by which a reader knows a damaged or half-written file."""
    (folder / f"{key}.bin").write_bytes(_checksum(key, code) + code)


def _read(folder: Path, key: str) -> bytes | None:
    try:
        stored = (folder / f"{key}.bin").read_bytes()
    except OSError:
        return None
    return stored[32:] if stored[:32] == _checksum(key, stored[32:]) else None


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


# Each child spends a second in starting Numba, and the largest kernel sets the time anyway.
_MOST_WORKERS = 4


def build(folder: Path) -> None:
    """Compile every kernel of the package into a folder, in place of what it held."""
    for source in sorted(HERE.parent.rglob("*.py")):
        if "@kernel" in source.read_text(encoding="utf-8").split():
            parts = source.relative_to(HERE.parent.parent).with_suffix("").parts
            import_module(".".join(parts))
    made = compile_apart(KERNELS)
    folder.mkdir(exist_ok=True)
    for old in folder.glob("*.bin"):
        old.unlink()
    for key, code in made.items():
        write(folder, key, code)


def compile_apart(kernels: Sequence[Kernel]) -> dict[str, bytes]:
    """The object code of these kernels, by their keys."""
    # Settings meant for the user's own Numba code must not change ours, which the key would miss.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name == "NUMBA_BOUNDSCHECK" or not name.startswith("NUMBA_")
    }
    environment["OPENBLAS_NUM_THREADS"] = "1"
    paths = [str(Path(path).absolute()) for path in sys.path] + [str(HERE.parent.parent)]
    command = [sys.executable, "-P", "-c", _START]
    shares, children = _shares(kernels), []
    with ThreadPoolExecutor(len(shares)) as pool:
        try:
            outputs = []
            for share in shares:
                pipe = subprocess.PIPE
                # Numba also takes settings from a file in the working folder.
                child = subprocess.Popen(
                    command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, cwd=HERE
                )
                children.append(child)
                wanted = [(pickle.dumps(each.origin), each.key) for each in share]
                outputs.append(pool.submit(child.communicate, pickle.dumps((paths, wanted))))
            # A timed wait lets Ctrl-C through on every platform.
            while wait(outputs, timeout=0.2).not_done:
                pass
        finally:
            for child in children:
                child.kill()
    made: dict[str, bytes] = {}
    for child, output in zip(children, outputs, strict=True):
        code, log = output.result()
        if child.returncode:
            cause = log.decode(errors="replace").strip() or f"Exit status {child.returncode}."
            raise RuntimeError(f"The sampler could not be compiled.\n{cause}")
        made |= pickle.loads(code.partition(_RESULT_FOLLOWS)[2])
    return made


# Python's start-up files may print, and so may any module.
_RESULT_FOLLOWS = b"\0bayesanova's object code\0"
# The child finds modules where its parent does.
_START = f"""
import pickle, sys
sys.path[:], wanted = pickle.load(sys.stdin.buffer)
from bayesanova.compiled.compiler import compile_wanted
with open(1, "wb", closefd=False) as output:
    output.write({_RESULT_FOLLOWS!r} + pickle.dumps(compile_wanted(wanted)))
"""


def _shares(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    """Divide the kernels among the cores. A worker translates a shared function only once."""
    shares: list[list[Kernel]] = [[] for _ in range(min(cores(), _MOST_WORKERS))]
    for each in sorted(kernels, key=lambda each: -_size([each])):
        min(shares, key=lambda share: _size([*share, each])).append(each)
    return [share for share in shares if share]


def _size(kernels: Sequence[Kernel]) -> int:
    values = (value for each in kernels for _, _, value in reached(each.function))
    functions = {value for value in values if isinstance(value, FunctionType)}
    return sum(len(function.__code__.co_code) for function in functions)
