package redisbloom

import "github.com/redis/go-redis/v9"

// prelude starts every script. ARGV[1] is BF or CF. Other programs rely on the
// marker, on the state's field "server" and on the key next.
//
// RedisBloom says "no" for every id of a missing key, and an addition to a missing
// key creates a filter of one id. So a "no" is believed only beside the marker,
// which is added last. A restart or failover can lose additions and keep the marker,
// so the state must also name the replication id under which the filter was filled.
const prelude = `
local filter, state, next, lease, removed = unpack(KEYS)
local kind, marker = ARGV[1], 'breakwater:complete'
local info = redis.pcall('INFO', 'replication')
local server = type(info) == 'string' and string.match(info, 'master_replid:(%x+)') or 'unknown'

local function trusted() return redis.call('HGET', state, 'server') == server end
local function holds(token) return redis.call('GET', lease) == server .. token end

-- insert returns the reason if key has not taken every id.
local function insert(key, ...)
	local replies = redis.pcall(kind .. '.INSERT', key, 'NOCREATE', 'ITEMS', ...)
	for _, reply in ipairs(replies) do
		if reply ~= 0 and reply ~= 1 then return 'ERR the filter is full' end
	end
	return replies.err
end
`

// lookupScript returns 1 if the filter is trusted, and then 1 or 0 for each of
// the ids ARGV[2:].
var lookupScript = redis.NewScript(prelude + `
local found = redis.call(kind .. '.MEXISTS', filter, marker, unpack(ARGV, 2))
if not trusted() then found[1] = 0 end
return found
`)

// checkScript returns what parseStatus reads. It renews for ARGV[3] milliseconds
// the rebuild of the token ARGV[2].
var checkScript = redis.NewScript(prelude + `
if holds(ARGV[2]) then
	redis.call('PEXPIRE', lease, ARGV[3])
	redis.call('PEXPIRE', next, ARGV[3])
end
local found = redis.pcall(kind .. '.MEXISTS', filter, marker)
local verdict = found.err or found[1] ~= 1 and 'unmarked' or trusted() and 'complete' or 'untrusted'
if verdict == 'unmarked' then redis.call('HDEL', state, 'server') end -- before chance brings the marker back
local built, ids = unpack(redis.call('HMGET', state, 'built', 'ids'))
return {verdict, server, built or '0', ids or '0'}
`)

// addScript adds the ids ARGV[2:] to the filter, and to the one being built. One
// that does not take them is no longer used, so the ids pass either way.
var addScript = redis.NewScript(prelude + `
if insert(next, unpack(ARGV, 2)) then redis.call('DEL', next) end
if insert(filter, unpack(ARGV, 2)) then return redis.call('HDEL', state, 'server') end
if kind == 'CF' then
	for i = 2, #ARGV do redis.call('ZREM', removed, redis.sha1hex(ARGV[i])) end
end
return redis.call('HINCRBY', state, 'ids', #ARGV - 1)
`)

// distrustScript is for additions that are lost for good.
var distrustScript = redis.NewScript(prelude + `
redis.call('DEL', next)
return redis.call('HDEL', state, 'server')
`)

// removeScript deletes the ids ARGV[2:] from a cuckoo filter. To delete an id that
// is not there can take another's fingerprint. So the latest removals are remembered
// and not repeated, and the filter being built, which may lack the ids, is left alone.
var removeScript = redis.NewScript(prelude + `
local now = redis.call('TIME')[1]
for i = 2, #ARGV do
	if redis.call('ZADD', removed, 'NX', now, redis.sha1hex(ARGV[i])) == 1 and trusted() then
		redis.pcall('CF.DEL', filter, ARGV[i])
	end
end
return redis.call('ZREMRANGEBYRANK', removed, 0, -65537)
`)

// beginScript gives the token ARGV[2] the lease for ARGV[3] milliseconds, and an
// empty filter reserved with ARGV[5:]. It returns 0 if another rebuild is under
// way, or has ended since the one at the time ARGV[4].
var beginScript = redis.NewScript(prelude + `
if holds(ARGV[2]) then return 1 end
local holder = redis.call('GET', lease) or ''
if string.sub(holder, 1, #server) == server or (redis.call('HGET', state, 'built') or '0') ~= ARGV[4] then
	return 0
end
redis.call('DEL', next)
redis.call(kind .. '.RESERVE', next, unpack(ARGV, 5))
redis.call('PEXPIRE', next, ARGV[3])
redis.call('SET', lease, server .. ARGV[2], 'PX', ARGV[3])
return 1
`)

// whileHeld fails a script unless the token ARGV[2] still holds the lease.
const whileHeld = `
if not holds(ARGV[2]) then return {err = 'ERR Redis restarted, failed over or lost the lease during the rebuild'} end
`

// fillScript adds the ids ARGV[3:] to the filter being built.
var fillScript = redis.NewScript(prelude + whileHeld + `
local failure = insert(next, unpack(ARGV, 3))
return failure and {err = failure} or 1
`)

// swapScript puts in use the filter being built, at the time ARGV[3] and of ARGV[4] ids.
var swapScript = redis.NewScript(prelude + whileHeld + `
local failure = insert(next, marker)
if failure then return {err = failure} end
redis.call('RENAME', next, filter)
redis.call('PERSIST', filter)
redis.call('HSET', state, 'server', server, 'built', ARGV[3], 'ids', ARGV[4])
return redis.call('DEL', lease)
`)

// abortScript ends the rebuild of the token ARGV[2].
var abortScript = redis.NewScript(prelude + `
return holds(ARGV[2]) and redis.call('DEL', lease, next) or 0
`)
