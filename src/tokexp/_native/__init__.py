"""The C++ core: one extension module for each file in native/bindings."""
