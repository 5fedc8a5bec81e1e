target_sources(verbline_objects PRIVATE bulk_copier.cpp rendezvous.cpp segment.cpp shm_port.cpp shm_transport.cpp)
