-- The public functions again, for a user id that is a uuid, a number or anything else.

create function bellwire.notify(
    user_id anyelement, type text, data jsonb = '{}', dedupe_key text = null, subject text = null,
    send_at timestamptz = null, expires_at timestamptz = null
) returns bigint language plpgsql security definer set search_path = '' as $$
begin
    return bellwire.notify(user_id::text, type, data, dedupe_key, subject, send_at, expires_at);
end $$;

create function bellwire.cancel(user_id anyelement, subject text) returns void
language sql security definer set search_path = ''
as 'select bellwire.cancel(user_id::text, subject)';

create function bellwire.mark_read(user_id anyelement, subject text) returns void
language sql security definer set search_path = ''
as 'select bellwire.mark_read(user_id::text, subject)';

create function bellwire.register_device(user_id anyelement, token text, platform text, is_fid boolean = false)
returns void language sql security definer set search_path = ''
as 'select bellwire.register_device(user_id::text, token, platform, is_fid)';

create function bellwire.forget_user(user_id anyelement) returns void
language sql security definer set search_path = ''
as 'select bellwire.forget_user(user_id::text)';
