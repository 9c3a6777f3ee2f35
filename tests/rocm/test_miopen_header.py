"""A compiler holds every signature, constant and struct of the ctypes binding to the real miopen.h."""

import ctypes
import re
import subprocess

import pytest

from pyhipdnn._engines.vendor import miopen_api
from pyhipdnn._engines.vendor.miopen_api import MIOpenLibrary

EXACT = {
    "handle": "miopenHandle_t",
    "stream": "hipStream_t",
    "data": "void*",
    "tensor": "miopenTensorDescriptor_t",
    "conv": "miopenConvolutionDescriptor_t",
    "lrn": "miopenLRNDescriptor_t",
    "pooling": "miopenPoolingDescriptor_t",
    "activation": "miopenActivationDescriptor_t",
    "solution": "miopenConvSolution_t",
    "performance": "miopenConvAlgoPerf_t",
    "enum": "AnyEnum",
}
BY_CTYPES_CODE = {"i": "int", "I": "unsigned", "L": "unsigned long", "d": "double", "f": "float", "?": "bool"}

PRELUDE = """
#include <miopen/miopen.h>
#include <cstddef>
#include <type_traits>
struct AnyEnum { int value; };
template <class T, class = void> struct Plain { using type = T; };
template <class T> struct Plain<T, std::enable_if_t<std::is_enum_v<T> && sizeof(T) == 4>> { using type = AnyEnum; };
template <class T> struct Plain<T*> { using type = typename Plain<std::remove_cv_t<T>>::type*; };
template <class... A> auto plain(miopenStatus_t (*)(A...)) -> void (*)(typename Plain<A>::type...);
static_assert(std::is_same_v<decltype(&miopenGetErrorString), const char* (*)(miopenStatus_t)>);
"""


def c_type(word):
    name = word.removesuffix("*")
    return (EXACT.get(name) or BY_CTYPES_CODE[MIOpenLibrary.TYPES[name]._type_]) + "*" * word.endswith("*")


def signature(name, words):
    expected = ", ".join(map(c_type, words.split()))
    return f"std::is_same_v<decltype(plain(miopen{name})), void (*)({expected})>"


def layout(word):
    struct, name = MIOpenLibrary.TYPES[word], EXACT[word]
    for field, kind in struct._fields_:
        yield f"offsetof({name}, {field}) == {getattr(struct, field).offset}"
        wanted = "AnyEnum" if "algo" in field else BY_CTYPES_CODE[kind._type_]
        yield f"std::is_same_v<Plain<decltype({name}::{field})>::type, {wanted}>"


def compile_errors(rocm, claims):
    source = PRELUDE + "".join(f"static_assert({claim});\n" for claim in claims)
    command = ["g++", "-std=c++17", "-fsyntax-only", *rocm.include_flags, "-x", "c++", "-"]
    finished = subprocess.run(command, input=source, capture_output=True, text=True)
    return finished.stderr if finished.returncode else ""


@pytest.fixture(scope="module")
def in_header(rocm):
    header = rocm.require("miopen") / "debian/usr/include/miopen/miopen.h"
    return set(re.findall(r"\w+", header.read_text()))


def test_the_binding_matches_the_header(rocm, in_header):
    newer = {name: words for name, words in MIOpenLibrary.OPTIONAL.items() if f"miopen{name}" in in_header}
    constants = miopen_api.CONSTANTS | {k: v for k, v in miopen_api.NEWER_CONSTANTS.items() if k in in_header}
    claims = [
        *(signature(name, words) for name, words in (MIOpenLibrary.SIGNATURES | newer).items()),
        *(f"{name} == {value}" for name, value in constants.items()),
        *(f"sizeof({name}) == {ctypes.sizeof(MIOpenLibrary.TYPES[word])}" for word, name in EXACT.items()),
        *layout("solution"),
        *layout("performance"),
    ]
    assert compile_errors(rocm, claims) == ""


def test_the_compiler_notices_each_kind_of_slip(rocm):
    slips = [
        signature("SetConvolutionGroupCount", "tensor int"),
        signature("SetConvolutionGroupCount", "conv size"),
        signature("SetConvolutionGroupCount", "conv"),
        signature("SetNdTensorDescriptorWithLayout", "tensor enum enum int int*"),
        "miopenBFloat16 == 4",
    ]
    assert compile_errors(rocm, slips).count("static assertion failed") == len(slips)


def test_the_docs_name_what_the_header_cannot_check(in_header, request):
    page = (request.config.rootpath / "docs/vendors.md").read_text()
    newer = {*(f"miopen{name}" for name in MIOpenLibrary.OPTIONAL), *miopen_api.NEWER_CONSTANTS}
    assert [name for name in newer - in_header if f"`{name}`" not in page] == []
