create function bellwire.forget_user(user_id text) returns void
language plpgsql security definer set search_path = '' set enable_seqscan = off as $$
#variable_conflict use_column
declare
    _user_id text := user_id;
    _entries bigint[];
begin
    -- Entries go first: that waits for a firing that is under way, whose rows the rest can then see.
    with forgotten as (delete from bellwire.entries where user_id = _user_id returning id)
    select array(select id from forgotten) into _entries;
    delete from bellwire.firings where entry_id = any (_entries);
    with forgotten as (
        delete from bellwire.notifications where user_id = _user_id returning id, thread
    ), marks as (
        delete from bellwire.read_marks where thread = any (array(select distinct thread from forgotten))
    )
    delete from bellwire.deliveries where notification_id = any (array(select id from forgotten));
    delete from bellwire.changes where user_id = _user_id;
    delete from bellwire.tallies where user_id = _user_id;
    delete from bellwire.users where user_id = _user_id;
    delete from bellwire.devices where user_id = _user_id;
    delete from bellwire.idempotency where user_id = _user_id;
end $$;
