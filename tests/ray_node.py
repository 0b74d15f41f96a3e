"""`ray start` for a worker node, without the search for a public address.

Ray starts a worker node only with the setting under which each of its processes looks for its route to a public
address. Here the command alone is told otherwise, so the processes that it starts keep the private setting.
"""

import sys

from ray._private import ray_constants, services
from ray.scripts.scripts import main

if __name__ == "__main__":
    (address,) = (option.partition("=")[2] for option in sys.argv if option.startswith("--node-ip-address="))
    ray_constants.ENABLE_RAY_CLUSTER = True
    services.get_node_ip_address = lambda *_: address
    main()
