-- name: backdate_history
-- Spreads the history over six days, which is within every retention period.
with aged as (
    update bellwire.notifications
    set created_at = created_at - mod(id, 144) * interval '1 hour', due_at = due_at - mod(id, 144) * interval '1 hour'
    returning id, due_at)
update bellwire.deliveries set next_attempt_at = due_at, first_attempt_at = due_at, finished_at = due_at
from aged where notification_id = id and status = 'sent'
