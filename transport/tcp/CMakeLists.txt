target_sources(verbline_objects PRIVATE tcp_port.cpp tcp_stream.cpp tcp_transport.cpp)
