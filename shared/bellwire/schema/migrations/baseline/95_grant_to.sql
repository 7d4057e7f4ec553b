-- Lets a role call the public functions, which are the definers and the clock, and nothing else.
create function bellwire.grant_to(role_name text) returns void language plpgsql set search_path = '' as $$
declare
    _function regprocedure;
begin
    if role_name in ('public', 'anon', 'authenticated') then
        raise invalid_parameter_value using
            message = 'granting to ' || role_name || ' would let any user push to any other',
            hint = 'Call Bellwire from a security definer trigger instead.';
    end if;
    execute 'grant usage on schema bellwire to ' || quote_ident(role_name);
    for _function in
        select oid from pg_proc where pronamespace = 'bellwire'::regnamespace and (prosecdef or proname = 'now')
    loop
        execute 'grant execute on function ' || _function::text || ' to ' || quote_ident(role_name);
    end loop;
end $$;
