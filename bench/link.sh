#!/bin/sh
# Runs two MPI ranks of a command in two network namespaces, joined by a 1 Gbit/s link. All of it lives in a user
# namespace of its own, so it needs no privileges and leaves nothing behind.
set -eu

if [ "${1:-}" != --inside ]; then
  exec unshare --user --map-root-user --net --mount "$0" --inside "$@"
fi
shift
PATH=$PATH:/usr/sbin:/sbin

mount -t tmpfs none /run
ip netns add far
ip link add near type veth peer name far netns far
ip address add 10.0.0.1/24 dev near
ip -n far address add 10.0.0.2/24 dev far
ip link set lo up
ip link set near up
ip -n far link set lo up
ip -n far link set far up
tc qdisc add dev near root tbf rate 1gbit burst 256kb latency 50ms
tc -n far qdisc add dev far root tbf rate 1gbit burst 256kb latency 50ms

# The far rank reaches mpirun over the link too.
export PMIX_MCA_ptl_base_remote_connections=1 PMIX_MCA_ptl_base_if_include=10.0.0.0/24
exec mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl tcp,self \
  --mca btl_tcp_if_include 10.0.0.0/24 -n 1 "$@" : -n 1 ip netns exec far "$@"
