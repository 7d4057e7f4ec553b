-- name: get_data_error
select bellwire.get_data_error(cast(:data as jsonb));

-- name: lock_dedupe_key
-- Serializes a send and its concurrent retry, so that both return the same ids. An app never takes this lock.
select pg_advisory_xact_lock(hashtext('bellwire.dedupe'), hashtext(:dedupe_key || cast(:first_user_id as text)));

-- name: notify_users
select user_id,
       bellwire.notify(user_id, :type, cast(:data as jsonb), :dedupe_key, :subject, :send_at, :expires_at) as id
from unnest(cast(:user_ids as text[])) as user_id;
