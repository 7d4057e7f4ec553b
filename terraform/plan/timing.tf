locals {
  # These are passed to every function, so the validated values are the runtime values.
  timing_seconds = {
    for name, default in { send_timeout = 10, budget = 40, lease = 55, relay_shift = 330 } :
    name => tonumber(lookup(var.settings, "BELLWIRE_${upper(name)}_SECONDS", default))
  }

  max_webhook_timeout_seconds = 300
  relay_interval_seconds      = 300
  # The maximum acknowledgement deadline of a push subscription, and the dispatch deadline of a task.
  max_request_seconds = 600

  # The webhook lease exceeds the push lease by the difference between their send timeouts.
  webhook_lease_seconds = local.timing_seconds.lease + local.max_webhook_timeout_seconds - local.timing_seconds.send_timeout

  # Each caller's deadline exceeds the function's run time, with a margin for a cold start.
  deadline_seconds = {
    deliver = max(ceil(local.timing_seconds.lease) + 5, 10)
    tick    = 60
    relay   = ceil(local.timing_seconds.relay_shift) + 70
  }

  timeout_seconds = {
    api     = 330
    deliver = max(ceil(local.webhook_lease_seconds) + 5, local.deadline_seconds.deliver)
    tick    = 120
    relay   = ceil(local.timing_seconds.relay_shift) + 30
  }

  timing_errors = [for message, is_invalid in {
    "BELLWIRE_SEND_TIMEOUT_SECONDS (${local.timing_seconds.send_timeout}) must be less than BELLWIRE_BUDGET_SECONDS (${local.timing_seconds.budget}), which must be less than BELLWIRE_LEASE_SECONDS (${local.timing_seconds.lease})." = (
      local.timing_seconds.send_timeout >= local.timing_seconds.budget || local.timing_seconds.budget >= local.timing_seconds.lease
    )
    "BELLWIRE_LEASE_SECONDS (${local.timing_seconds.lease}) requires a deliver timeout of ${local.timeout_seconds.deliver} s, and the maximum is ${local.max_request_seconds} s. Reduce it." = (
      local.timeout_seconds.deliver > local.max_request_seconds
    )
    "BELLWIRE_RELAY_SHIFT_SECONDS (${local.timing_seconds.relay_shift}) must be greater than 300, to overlap the next relay run, and at most 530, to end before the same Scheduler job runs again." = (
      local.timing_seconds.relay_shift <= local.relay_interval_seconds || local.deadline_seconds.relay > 2 * local.relay_interval_seconds
    )
  } : message if is_invalid]
}
