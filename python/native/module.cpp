// verbline._native: the library's cores, for the classes in python/verbline/.
#include "python/native/runtime.hpp"

PYBIND11_MODULE(_native, module) {
  using namespace verbline::python;  // NOLINT(google-build-using-namespace)
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const verbline::Error& error) {
      raise_in_python(error);
    }
  });
  module.attr("__version__") = VERBLINE_PACKAGE_VERSION;
  bind_ports(module);
  bind_memory(module);
  bind_types(module);
  bind_channels(module);
  bind_runtime(module);
  bind_collectives(module);
  bind_groups(module);
  bind_topics(module);
}
