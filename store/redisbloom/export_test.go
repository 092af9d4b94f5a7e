package redisbloom

// These let tests tell the calls apart.
var LookupHash, AddHash = lookupScript.Hash(), addScript.Hash()

const MaxPending = maxPending
