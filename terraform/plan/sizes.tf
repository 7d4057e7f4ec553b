locals {
  # memory_mb exceeds the peaks measured in docs/speed.md. A process uses one core, so scale with instances, not cpu.
  default_sizes = {
    # Requests are asynchronous, so an idle request uses no thread.
    api = { instances = 2, min_instance_count = 0, pool_size = 4, concurrency = 1000, cpu = 1, memory_mb = 512 }
    # concurrency leaves threads for pushes while slow webhook requests are in flight.
    deliver = { instances = 2, min_instance_count = 0, pool_size = 4, concurrency = 48, cpu = 1, memory_mb = 512 }
    # Firing a backlog uses three connections, while Cloud Tasks requests for due entries keep arriving.
    tick = { instances = 1, min_instance_count = 0, pool_size = 4, concurrency = 8, cpu = 1, memory_mb = 512 }
    # Billed continuously and mostly idle. cpu < 1 requires concurrency = 1, so each overlapping run needs an instance.
    relay = { instances = 2, min_instance_count = 0, pool_size = 1, concurrency = 1, cpu = 0.17, memory_mb = 256 }
  }

  sizes = {
    for name, size in local.default_sizes :
    name => merge(size, lookup(var.sizes, name, {})) if name != "relay" || var.relay
  }

  # Old and new revisions overlap during a deployment. Outside the pools, each of two relay runs opens two connections
  # and the migration opens one.
  pooled_connections   = sum([for size in local.sizes : size.instances * size.pool_size])
  unpooled_connections = (var.relay ? 2 * 2 : 0) + 1
  database_connections = 2 * local.pooled_connections + local.unpooled_connections

  size_errors = flatten([for name, size in local.sizes : [for message, is_invalid in {
    "cpu must be from 0.08 to 1, or 2, 4, 6 or 8"                          = !(size.cpu >= 0.08 && size.cpu <= 1 || contains([2, 4, 6, 8], size.cpu))
    "concurrency above 1 requires cpu of at least 1"                       = size.concurrency > 1 && size.cpu < 1
    "concurrency must be at most 1000"                                     = size.concurrency > 1000
    "memory_mb must be at least 256"                                       = size.memory_mb < 256
    "memory_mb exceeds the Cloud Run maximum for this cpu"                 = size.memory_mb > (size.cpu < 0.5 ? 512 : size.cpu < 1 ? 1024 : 4096 * size.cpu)
    "memory_mb is below the Cloud Run minimum for this cpu"                = size.memory_mb < (size.cpu >= 6 ? 4096 : size.cpu >= 4 ? 2048 : 0)
    "instances * concurrency must be at least 2, because requests overlap" = size.instances * size.concurrency < 2
    "min_instance_count must be at most instances"                         = size.min_instance_count > size.instances
    "pool_size must be at least 3, to fire a backlog"                      = name == "tick" && size.pool_size < 3
  } : "sizes.${name} is ${jsonencode(size)}: ${message}." if is_invalid]])
}
