target_sources(verbline_objects PRIVATE greeter.cpp greeting.cpp socket_link.cpp)
