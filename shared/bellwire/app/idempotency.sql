-- name: claim_key
-- A concurrent request blocks here until the first commits or rolls back. The no-op update returns and
-- locks the existing row in one statement, so retention cannot delete it in between.
insert into bellwire.idempotency_keys as stored (user_id, is_service_caller, key, request_hash)
values (:user_id, :is_service, :key, :request_hash)
on conflict (user_id, is_service_caller, key) do update set request_hash = stored.request_hash
returning request_hash, cast(response as text) as response;

-- name: save_response
update bellwire.idempotency_keys set response = cast(:response as json)
where user_id = :user_id and is_service_caller = :is_service and key = :key;
