"""Lets a compiler hold a ctypes binding to a real header."""

import subprocess

BY_CTYPES_CODE = {"i": "int", "I": "unsigned", "l": "long", "L": "unsigned long", "d": "double", "f": "float"}
BY_CTYPES_CODE |= {"?": "bool", "c": "char"}

_PRELUDE = """
#include <cstddef>
#include <type_traits>
struct AnyEnum { int value; };
template <class T, class = void> struct Plain { using type = T; };
template <class T> struct Plain<T, std::enable_if_t<std::is_enum_v<T> && sizeof(T) == 4>> { using type = AnyEnum; };
template <class T> struct Plain<T*> { using type = typename Plain<std::remove_cv_t<T>>::type*; };
template <class R, class... A> auto plain(R (*)(A...)) -> void (*)(typename Plain<A>::type...);
"""


def has_signature(library, exact, name, words):
    """`exact` has the C type of each word that ctypes does not tell."""

    def c_type(word):
        plain = word.removesuffix("*")
        known = {"stream": "hipStream_t", "data": "void*", "enum": "AnyEnum"} | exact
        return (known.get(plain) or BY_CTYPES_CODE[library.TYPES[plain]._type_]) + "*" * word.endswith("*")

    expected = ", ".join(map(c_type, words.split()))
    return f"std::is_same_v<decltype(plain({library.symbol(name)})), void (*)({expected})>"


def compile_errors(rocm, header, claims):
    source = f"#include <{header}>{_PRELUDE}" + "".join(f"static_assert({claim});\n" for claim in claims)
    command = ["g++", "-std=c++17", "-fsyntax-only", *rocm.include_flags, "-x", "c++", "-"]
    finished = subprocess.run(command, input=source, capture_output=True, text=True)
    return finished.stderr if finished.returncode else ""
