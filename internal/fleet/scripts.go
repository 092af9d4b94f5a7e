package fleet

import "github.com/redis/go-redis/v9"

// prelude starts every script that hands out a stamp. KEYS[1] is the log and
// ARGV[1] the highest count that the caller has seen.
//
// The log's last record is the whole state: its id is the count, and it names
// the epoch and the server's replication id. A missing log, another replication
// id (a restart or a failover) or a count that went back starts a new epoch.
// INFO may be denied to our user, which leaves the other two signs.
const prelude = `
local function text(n) return string.format('%.0f', n) end
local info = redis.pcall('INFO', 'replication')
local server = type(info) == 'string' and string.match(info, 'master_replid:(%x%x%x%x%x%x%x%x%x%x%x%x)') or ''
local last = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
local seen, epoch, count = tonumber(ARGV[1]), 0, 0
if last then
	epoch, count = tonumber(last[2][2]), tonumber(string.match(last[1], '%d+'))
end
local function append(message)
	count = count + 1
	redis.call('XADD', KEYS[1], 'MAXLEN', '~', 65536, text(count) .. '-0', 'e', text(epoch), 's', server, 'm', message)
end
if not last or last[2][4] ~= server or count < seen then
	local now = redis.call('TIME')
	count = math.max(now[1] * 1000000 + now[2], count, seen)
	epoch = count + 1
	redis.call('DEL', KEYS[1])
	append('')
end
`

// appendScript appends ARGV[2:] to the log and returns the last stamp. With
// nothing to append it is the heartbeat. The log is bounded, so it may grow on
// a Redis that is full: invalidations must get through when entries do not.
var appendScript = redis.NewScript("#!lua flags=allow-oom" + prelude + `
for i = 2, #ARGV do append(ARGV[i]) end
return {epoch, count}
`)

// acquireScript takes the lease KEYS[2] for the token ARGV[2] and ARGV[3]
// milliseconds, and returns its stamp; it returns nothing if another holds it.
// A holder stamped before the count ARGV[4] is loading invalidated data, and
// loses the lease. So does our own token, which a client's retry can leave.
var acquireScript = redis.NewScript(prelude + `
local held = redis.call('HMGET', KEYS[2], 'token', 'count')
if held[1] and held[1] ~= ARGV[2] and tonumber(held[2]) >= math.max(epoch, tonumber(ARGV[4])) then
	redis.call('HSET', KEYS[2], 'awaited', 1)
	return {}
end
redis.call('HSET', KEYS[2], 'token', ARGV[2], 'count', text(count))
redis.call('PEXPIRE', KEYS[2], ARGV[3])
return {epoch, count}
`)

// renewScript extends the lease KEYS[1] by ARGV[2] milliseconds, if the token
// ARGV[1] still holds it.
var renewScript = redis.NewScript(`
if redis.call('HGET', KEYS[1], 'token') ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
`)

// releaseScript ends the lease KEYS[1] if the token ARGV[1] holds it. If anyone
// waits, it announces the lease's name ARGV[2] on the stream KEYS[2].
var releaseScript = redis.NewScript(`
local held = redis.call('HMGET', KEYS[1], 'token', 'awaited')
if held[1] ~= ARGV[1] then return 0 end
redis.call('DEL', KEYS[1])
if held[2] then redis.call('XADD', KEYS[2], 'MAXLEN', '~', 1024, '*', 'l', ARGV[2]) end
return 1
`)
