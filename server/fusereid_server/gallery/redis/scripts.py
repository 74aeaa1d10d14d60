"""The Lua scripts, each of which runs on one bucket without interruption.

A writing script gets the bucket's state, vectors, index, staged set and next vectors as its first five keys, then
crops. It does nothing unless the bucket is open under ARGV[1]. Every key is declared, so that Redis refuses to run one
on a slot that is half moved.
"""

from fusereid_server.gallery.redis.layout import MEMBER_BYTES

_WRITING = f"""
local state, vectors, index, staged, next_vectors = unpack(KEYS, 1, 5)
if redis.call('HGET', state, 'open') ~= ARGV[1] then return false end
local function each_member(crop, ...)
    local members, command = redis.call('HGET', crop, 'members'), {{...}}
    local last = #command + 1
    for start = 1, #members, {MEMBER_BYTES} do
        command[last] = string.sub(members, start, start + {MEMBER_BYTES - 1})
        redis.call(unpack(command))
    end
end
local function show(crop, vector)
    local handle, attributes = unpack(redis.call('HMGET', crop, 'handle', 'attributes'))
    redis.call('VADD', vectors, 'FP32', vector, handle, 'SETATTR', attributes)
    each_member(crop, 'ZADD', index, 0)
end
local function hide(crop)
    local handle = redis.call('HGET', crop, 'handle')
    redis.call('VREM', vectors, handle)
    redis.call('VREM', next_vectors, handle)
    each_member(crop, 'ZREM', index)
end
"""
_GROWING, _EVEN_WHEN_FULL, _READING = "#!lua", "#!lua flags=allow-oom", "#!lua flags=no-writes"

CREATE = f"""{_GROWING}
if redis.call('EXISTS', KEYS[1]) == 0 then redis.call('HSET', KEYS[1], unpack(ARGV)) end"""

CHECK = f"""{_EVEN_WHEN_FULL}
local open = redis.call('HGET', KEYS[1], 'open')
if open then redis.call('HSET', KEYS[1], 'open', open) end
return open"""
"""It writes, so that a `WAIT` after it covers all that this node has done so far."""

STAGE = f"""{_GROWING}{_WRITING}
local batch, field, now, taken = ARGV[2], ARGV[3], ARGV[4], 0
for i = 6, #KEYS do
    local id, handle, members, attributes, record, digest, image, features, vector =
        unpack(ARGV, 9 * i - 49, 9 * i - 41)
    if redis.call('EXISTS', KEYS[i]) == 0 then
        redis.call('HSET', KEYS[i], 'batch', batch, 'handle', handle, 'members', members, 'attributes', attributes,
            'record', record, 'digest', digest, 'image', image, field, features, 'vector', vector)
        redis.call('ZADD', staged, now, batch .. id)
    elseif redis.call('HGET', KEYS[i], 'batch') ~= batch then
        taken = taken + 1
    end
end
return taken"""

DECIDE = f"""{_EVEN_WHEN_FULL}
return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'GET', 'EX', ARGV[2]) or ARGV[1]"""

SETTLE = f"""{_EVEN_WHEN_FULL}{_WRITING}
local batch, committed = ARGV[2], ARGV[3] == 'committed'
for i = 6, #KEYS do
    if redis.call('HGET', KEYS[i], 'batch') == batch then
        if committed then
            show(KEYS[i], redis.call('HGET', KEYS[i], 'vector'))
            redis.call('HDEL', KEYS[i], 'batch', 'vector')
        else
            redis.call('DEL', KEYS[i])
        end
        redis.call('HINCRBY', state, committed and 'added' or 'erased', 1)
    end
    redis.call('ZREM', staged, batch .. ARGV[i - 2])
end
return 1"""

REMOVE = f"""{_EVEN_WHEN_FULL}{_WRITING}
local removed = 0
for i = 6, #KEYS do
    local handle, batch = unpack(redis.call('HMGET', KEYS[i], 'handle', 'batch'))
    if handle and not batch and string.sub(handle, 1, 8) == ARGV[i - 4] then
        hide(KEYS[i])
        removed = removed + redis.call('DEL', KEYS[i])
    end
end
redis.call('HINCRBY', state, 'erased', removed)
return removed"""
"""A crop goes if it still has the given row, whatever its labels have become."""

RELABEL = f"""{_GROWING}{_WRITING}
local crop, old, handle, members, attributes, record, vector = KEYS[6], unpack(ARGV, 2)
if redis.call('HGET', crop, 'handle') ~= old then return 0 end
hide(crop)
redis.call('HSET', crop, 'handle', handle, 'members', members, 'attributes', attributes, 'record', record)
show(crop, vector)
return 1"""

ADD_NEXT = f"""{_GROWING}{_WRITING}
if redis.call('HGET', state, 'next') ~= ARGV[2] then return 0 end
for i = 6, #KEYS do
    local row, features, vector = unpack(ARGV, 3 * i - 15, 3 * i - 13)
    local handle, attributes = unpack(redis.call('HMGET', KEYS[i], 'handle', 'attributes'))
    if handle and string.sub(handle, 1, 8) == row then
        redis.call('HSET', KEYS[i], ARGV[2], features)
        redis.call('VADD', next_vectors, 'FP32', vector, handle, 'SETATTR', attributes)
    end
end
return 1"""

SWITCH = f"""{_EVEN_WHEN_FULL}{_WRITING}
if redis.call('HGET', state, 'space') == ARGV[3] then return 1 end
local count = redis.call('VCARD', vectors)
if redis.call('HGET', state, 'next') ~= ARGV[2] or redis.call('VCARD', next_vectors) ~= count then return 0 end
if count > 0 then redis.call('RENAME', next_vectors, vectors) end
redis.call('HSET', state, 'space', ARGV[3])
redis.call('HDEL', state, 'next')
return 1"""

DROP_OTHER_FEATURES = f"""{_EVEN_WHEN_FULL}{_WRITING}
for i = 6, #KEYS do
    for _, field in ipairs(redis.call('HKEYS', KEYS[i])) do
        if string.sub(field, 1, 9) == 'features:' and field ~= ARGV[2] then redis.call('HDEL', KEYS[i], field) end
    end
end
return 1"""

SCAN = f"""{_READING}
local found, room = {{}}, tonumber(ARGV[1])
for i = 2, #ARGV, 2 do
    for _, member in ipairs(redis.call('ZRANGEBYLEX', KEYS[1], ARGV[i], ARGV[i + 1], 'LIMIT', 0, room - #found)) do
        found[#found + 1] = member
    end
    if #found == room then return {{found, i / 2 - 1}} end
end
return {{found, #ARGV}}"""
"""Up to ARGV[1] members from a list of spans, and how many of the spans are finished."""

COUNT = f"""{_READING}
local count = 0
for i = 1, #ARGV, 2 do count = count + redis.call('ZLEXCOUNT', KEYS[1], ARGV[i], ARGV[i + 1]) end
return count"""

SAMPLE = f"""{_READING}
local count, found = redis.call('VCARD', KEYS[2]), {{}}
local wanted = math.min(count, tonumber(ARGV[1]))
for i = 1, wanted do
    local rank = math.floor((i - 1) * count / wanted)
    found[i] = redis.call('ZRANGE', KEYS[1], rank, rank)[1]
end
return found"""
"""The members by row come first in the index, one for each crop."""

CAMERAS = f"""{_READING}
local found, from, last = {{}}, '[' .. ARGV[1], '(' .. ARGV[2]
while true do
    local first = redis.call('ZRANGEBYLEX', KEYS[1], from, last, 'LIMIT', 0, 1)[1]
    if not first then return found end
    local low, high = '[' .. first, '(' .. string.sub(first, 1, 9) .. string.rep('\\255', 8)
    local final = redis.call('ZREVRANGEBYLEX', KEYS[1], high, low, 'LIMIT', 0, 1)[1]
    found[#found + 1] = {{first, final, redis.call('ZLEXCOUNT', KEYS[1], low, high)}}
    from = high
end"""
"""Each camera's earliest and latest member, and its count."""
