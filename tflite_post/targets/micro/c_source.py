"""A model as C source, with the op resolver that TFLite Micro needs for it."""

import os
import re

import numpy as np

from tflite_post.errors import RequestError, UsageError
from tflite_post.format.packer import WEIGHT_ALIGNMENT
from tflite_post.ir import CUSTOM, Model, Op
from tflite_post.targets.micro.kernels import MICRO_CUSTOM_OPS, is_known_to_micro

_PER_LINE = 16
_MARK_WITHIN = 4096  # bytes, since a licence may have been put above it
_UNSAFE = re.compile(r"[^A-Za-z0-9 _.,:;/()+=<>\[\]-]")
_RESERVED = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class
    compl concept const const_cast consteval constexpr constinit continue decltype default delete do
    double dynamic_cast else enum explicit export extern false float for friend goto if inline int
    long main mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected
    public register reinterpret_cast requires restrict return short signed sizeof static
    static_assert static_cast struct switch template tflite this thread_local throw true try typedef
    typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq"""
_METHODS = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}
_MARK = "/* Written by tflite-post export."
_HEADER = """\
{mark}
{ports} */
#ifndef {guard}
#define {guard}

#ifdef __cplusplus
extern "C" {{
#endif

extern const unsigned char {name}[];
extern const unsigned int {name}_len;

#ifdef __cplusplus
}}

/* For TFLite Micro:
 *   static tflite::MicroMutableOpResolver<{count}> resolver;
 *   if (!{name}_add_ops(resolver)) ...
{lacking} */
enum {{ {name}_op_count = {count} }};

template <class Resolver>
bool {name}_add_ops(Resolver& resolver) {{
  (void)resolver;
  return true{calls};
}}
#endif

#endif
"""
_SOURCE = """\
{mark} */
#include "{header}"

#if defined(__cplusplus)
alignas({alignment})
#elif defined(__GNUC__)
__attribute__((aligned({alignment})))
#else
_Alignas({alignment})
#endif
const unsigned char {name}[] = {{
{array}
}};
const unsigned int {name}_len = {size};
"""


def resolver_methods(model: Model) -> dict[str, str | None]:
    """For each op in use, its method of `MicroMutableOpResolver`, if it has one. By kind."""
    return {op.kind: _method(op) for op in sorted(model.ops(), key=lambda op: op.kind)}


def _method(op: Op) -> str | None:
    if op.is_custom:
        return MICRO_CUSTOM_OPS.get(op.label)
    if not is_known_to_micro(op.kind):
        return None
    return _METHODS.get(op.kind) or op.kind.title().replace("_", "")


def require_own_header(path: str) -> None:
    """The user names only the source, and may not expect the file beside it to be replaced."""
    if not os.path.exists(path):
        return
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with open(path, "rb") as stream:
            if _MARK.encode() in stream.read(_MARK_WITHIN):
                return
    raise RequestError(
        f"{path} is not a header that export wrote, so nothing was written. "
        "Move it away, or give the output another name."
    )


def header(model: Model, name: str, ports: list[str]) -> str:
    methods = resolver_methods(model)
    lacking = [
        f"Also add your own kernel for {kind.removeprefix(CUSTOM)}."
        for kind, method in methods.items()
        if not method
    ]
    return _HEADER.format(
        mark=_MARK,
        name=name,
        guard=f"TFLITE_POST_{name}_H_",
        count=max(len(methods), 1),
        ports=_comment(ports),
        lacking=_comment(lacking),
        calls="".join(f" &&\n         resolver.Add{m}() == 0" for m in methods.values() if m),
    )


def source(content: memoryview, name: str, header_name: str) -> str:
    if name in _RESERVED.split():
        raise UsageError(f"--name cannot be '{name}', which C or C++ has a use for.")
    words = np.array([f"0x{byte:02x}," for byte in range(256)], "S5")
    text = words[np.frombuffer(content, np.uint8)].tobytes().decode()
    width = words.itemsize * _PER_LINE
    array = "\n".join(f"  {text[at : at + width]}" for at in range(0, len(text), width))
    return _SOURCE.format(
        mark=_MARK,
        name=name,
        header=header_name,
        array=array,
        size=len(content),
        alignment=WEIGHT_ALIGNMENT,
    )


def _comment(lines: list[str]) -> str:
    """Names come from the model. Without `*`, `\\`, `?` and line ends, none can leave a comment."""
    return "".join(f" * {_UNSAFE.sub('_', line)}\n" for line in lines)
