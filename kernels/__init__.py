"""The handwritten kernels, one file for each family. `lang` is their language, and `targets` compiles them."""
