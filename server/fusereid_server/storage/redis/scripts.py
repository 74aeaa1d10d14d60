"""The Lua scripts, each of which runs on one bucket without interruption.

A writing script gets the bucket's state, index, staged set, marks and two vector sets as its first six keys, then
crops. Every key is declared, so that Redis refuses to run one on a slot that is half moved.
"""

from fusereid_server.storage.redis.layout import MEMBER_BYTES

_WRITING = f"""
local state, index, staged, marks = unpack(KEYS, 1, 4)
local version, sides = redis.call('HGET', state, 'open'), redis.call('HMGET', state, 'side1', 'side2')
if not version then return false end
local floats = setmetatable({{}}, {{__index = function(known, code)
    known[code] = struct.pack('<f', (struct.unpack('b', code)))
    return known[code]
end}})
local function each_crop(shared, work)
    local each = (#ARGV - shared) / (#KEYS - 6)
    local done = {{}}
    for i = 7, #KEYS do
        local last = shared + each * (i - 6)
        done[i - 6] = work(KEYS[i], unpack(ARGV, last - each + 1, last)) and 1 or 0
    end
    return done
end
local function each_member(crop, ...)
    local members, command = redis.call('HGET', crop, 'members'), {{...}}
    local last = #command + 1
    for start = 1, #members, {MEMBER_BYTES} do
        command[last] = string.sub(members, start, start + {MEMBER_BYTES - 1})
        redis.call(unpack(command))
    end
end
local function add_vector(crop, side)
    local length, field = string.match(sides[side] or '', '(%d+) (.*)')
    local handle, codes = unpack(redis.call('HMGET', crop, 'handle', field or ''))
    if codes then
        redis.call('VADD', KEYS[4 + side], 'FP32', (string.gsub(string.sub(codes, 1, length), '.', floats)), handle)
    end
end
local function show(crop)
    for side = 1, 2 do add_vector(crop, side) end
    each_member(crop, 'ZADD', index, 0)
end
local function hide(crop)
    for side = 1, 2 do redis.call('VREM', KEYS[4 + side], redis.call('HGET', crop, 'handle')) end
    each_member(crop, 'ZREM', index)
end
local function shown(crop, row)
    local handle, batch = unpack(redis.call('HMGET', crop, 'handle', 'batch'))
    return handle and not batch and string.sub(handle, 1, #row) == row
end
"""
_GROWING, _EVEN_WHEN_FULL, _READING = "#!lua", "#!lua flags=allow-oom", "#!lua flags=no-writes"

CREATE = f"""{_GROWING}
if redis.call('EXISTS', KEYS[1]) == 0 then redis.call('HSET', KEYS[1], unpack(ARGV)) end"""

CHANGE = f"""{_EVEN_WHEN_FULL}
local version, state = unpack(redis.call('HMGET', KEYS[1], 'version', 'state'))
if (tonumber(version) or -1) + 1 ~= tonumber(ARGV[1]) then return state == ARGV[2] end
return redis.call('HSET', KEYS[1], 'version', ARGV[1], 'state', ARGV[2], 'open', 'format 2', 'format', ARGV[3]) >= 0"""

SPREAD = f"""{_EVEN_WHEN_FULL}{_WRITING}
if (tonumber(string.match(version, '^v(%d+)$')) or -1) >= tonumber(ARGV[1]) then return end
sides[1] = sides[1] or ARGV[2]  -- Format 1 did not name its sides.
for side = 1, 2 do
    if sides[side] ~= ARGV[1 + side] then redis.call('UNLINK', KEYS[4 + side]) end
end
redis.call('HSET', state, 'open', 'v' .. ARGV[1], 'side1', ARGV[2], 'side2', ARGV[3])"""
"""Tells a bucket of a newer state. A side that changes starts empty."""

CHECK = f"""{_EVEN_WHEN_FULL}
local found = redis.call('HMGET', KEYS[1], 'open', 'side1', 'side2')
if found[1] then redis.call('HSET', KEYS[1], 'open', found[1]) end
return found"""
"""It writes, so that a `WAIT` after it covers all that this node has done so far."""

NUMBER = f"""{_GROWING}
local last = redis.call('HINCRBY', KEYS[1], 'rows', ARGV[1])
if last < tonumber(ARGV[2]) then redis.call('HSET', KEYS[1], 'rows', ARGV[2]) end
return last"""
"""Takes ARGV[1] new rows, and keeps the counter past ARGV[2], the highest row of crops that bring their own."""

STAGE = f"""{_GROWING}{_WRITING}
local batch, now = ARGV[2], ARGV[3]
if version ~= 'v' .. ARGV[1] then return false end
return each_crop(3, function(crop, id, handle, members, record, digest, ...)
    if redis.call('EXISTS', crop) == 0 then
        redis.call('HSET', crop, 'batch', batch, 'handle', handle, 'members', members, 'record', record,
            'digest', digest, ...)
        redis.call('ZADD', staged, now, batch .. id)
    end
    return redis.call('HGET', crop, 'batch') == batch
end)"""

DECIDE = f"""{_EVEN_WHEN_FULL}
return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'GET', 'EX', ARGV[2]) or ARGV[1]"""

SETTLE = f"""{_EVEN_WHEN_FULL}{_WRITING}
local batch, committed = ARGV[1], ARGV[2] == 'committed'
return each_crop(2, function(crop, id)
    local own, mark, sealed = unpack(redis.call('HMGET', crop, 'batch', 'mark', 'sealed'))
    if own == batch then
        if committed then
            show(crop)
            if mark then redis.call('HSET', marks, mark, sealed) end
            redis.call('HDEL', crop, 'batch', 'mark', 'sealed', 'vector')
        else
            redis.call('UNLINK', crop)
        end
        redis.call('HINCRBY', state, committed and 'added' or 'erased', 1)
    end
    redis.call('ZREM', staged, batch .. id)
end)"""

REMOVE = f"""{_EVEN_WHEN_FULL}{_WRITING}
return each_crop(0, function(crop, row)
    if not shown(crop, row) then return false end
    hide(crop)
    redis.call('UNLINK', crop)
    return redis.call('HINCRBY', state, 'erased', 1)
end)"""
"""A crop goes if it still has the given row, whatever its labels have become."""

RELABEL = f"""{_GROWING}{_WRITING}
return each_crop(0, function(crop, old, handle, members, record, digest)
    if not shown(crop, old) then return false end
    hide(crop)
    redis.call('HSET', crop, 'handle', handle, 'members', members, 'record', record, 'digest', digest)
    redis.call('HDEL', crop, 'attributes')
    show(crop)
    return true
end)"""

FILL = f"""{_GROWING}{_WRITING}
local side = tonumber(ARGV[1])
if sides[side] ~= ARGV[2] then return false end
return each_crop(3, function(crop, row, codes)
    if shown(crop, row) then
        redis.call('HSET', crop, ARGV[3], codes)
        add_vector(crop, side)
    end
end)"""

SWEEP = f"""{_EVEN_WHEN_FULL}{_WRITING}
local kept = {{}}
for _, side in ipairs(sides) do kept[string.match(side, ' (.*)') or ''] = true end
return each_crop(0, function(crop)
    for _, field in ipairs(redis.call('HKEYS', crop)) do
        if string.sub(field, 1, 9) == 'features:' and not kept[field] then redis.call('HDEL', crop, field) end
    end
end)"""

FORGET = f"""{_EVEN_WHEN_FULL}
if redis.call('UNLINK', KEYS[2]) > 0 then redis.call('HINCRBY', KEYS[1], 'erased', 1) end"""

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
local count, found = redis.call('ZLEXCOUNT', KEYS[1], ARGV[2], ARGV[3]), {{}}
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
