target_sources(verbline_objects PRIVATE rendezvous.cpp segment.cpp shm_port.cpp shm_transport.cpp)
