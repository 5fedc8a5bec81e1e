"""Makes verbline the backend of Dask's tcp:// addresses, in every process that a test starts."""

import os

if "DASK_OVER_VERBLINE" in os.environ:
    from distributed.comm.registry import backends

    import verbline.dask

    verbline.dask._PREFIX = verbline.dask.VerblineListener.prefix = "tcp://"
    backends["tcp"] = verbline.dask.VerblineBackend()
