# Ray's cluster launcher, for GPU machines that you reach by SSH and that have Docker and NVIDIA's container toolkit.
# Put in their addresses, your user, its key and your image (docker/Dockerfile). Then:
#   ray get-auth-token --generate && ray up cluster/launcher.yaml
#   ray dashboard cluster/launcher.yaml    # an SSH tunnel, through which `ray job submit` reaches the head
cluster_name: vda

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu # Its uid must be the image's, 1000, or the container cannot read the token.
  ssh_private_key: ~/.ssh/vda_cluster # Ray copies it to the head, which starts the workers. Make one for this alone.

docker:
  image: vda-dist:0.3.0
  container_name: vda
  pull_before_run: false
  run_options:
    - --gpus all # Ray adds GPUs by itself only where Docker lists a runtime named nvidia.
    - --volume /shared:/shared # A disk that every machine has
    - --ulimit nofile=65536:65536

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
