"""A compiler holds every signature, constant and struct of the ctypes binding to the real miopen.h."""

import ctypes
import re

import pytest
from c_claims import BY_CTYPES_CODE, compile_errors, has_signature

from pyhipdnn._engines.vendor import miopen_api
from pyhipdnn._engines.vendor.miopen_api import MIOpenLibrary

EXACT = {
    "handle": "miopenHandle_t",
    "tensor": "miopenTensorDescriptor_t",
    "conv": "miopenConvolutionDescriptor_t",
    "lrn": "miopenLRNDescriptor_t",
    "pooling": "miopenPoolingDescriptor_t",
    "activation": "miopenActivationDescriptor_t",
    "solution": "miopenConvSolution_t",
    "performance": "miopenConvAlgoPerf_t",
}


def signature(name, words):
    return has_signature(MIOpenLibrary, EXACT, name, words)


def layout(word):
    struct, name = MIOpenLibrary.TYPES[word], EXACT[word]
    for field, kind in struct._fields_:
        yield f"offsetof({name}, {field}) == {getattr(struct, field).offset}"
        wanted = "AnyEnum" if "algo" in field else BY_CTYPES_CODE[kind._type_]
        yield f"std::is_same_v<Plain<decltype({name}::{field})>::type, {wanted}>"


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
        "std::is_same_v<decltype(&miopenGetErrorString), const char* (*)(miopenStatus_t)>",
        *layout("solution"),
        *layout("performance"),
    ]
    assert compile_errors(rocm, "miopen/miopen.h", claims) == ""


def test_the_compiler_notices_each_kind_of_slip(rocm):
    slips = [
        signature("SetConvolutionGroupCount", "tensor int"),
        signature("SetConvolutionGroupCount", "conv size"),
        signature("SetConvolutionGroupCount", "conv"),
        signature("SetNdTensorDescriptorWithLayout", "tensor enum enum int int*"),
        "miopenBFloat16 == 4",
    ]
    assert compile_errors(rocm, "miopen/miopen.h", slips).count("static assertion failed") == len(slips)


def test_the_docs_name_what_the_header_cannot_check(in_header, request):
    page = (request.config.rootpath / "docs/vendors.md").read_text()
    newer = {*(f"miopen{name}" for name in MIOpenLibrary.OPTIONAL), *miopen_api.NEWER_CONSTANTS}
    assert [name for name in newer - in_header if f"`{name}`" not in page] == []
