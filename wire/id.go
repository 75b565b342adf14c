package wire

import (
	"encoding/binary"
	"errors"
	"time"
	"uuid"
)

// ID is a UUIDv7. It is used as a nonce, and as the id of a proposal or a pending request. The timestamp prefix
// makes store writes sequential.
type ID [16]byte

var errInvalidID = errors.New("an id must be a version 7 UUID, such as 01a2d6b0-5c00-7a31-9c4e-3f1b7d20e6a5")

// NewID returns a random ID with the current timestamp.
func NewID() ID { return ID(uuid.NewV7()) }

// DeriveID returns the ID that consists of timestamp and the ten bytes of uniqueBytes.
func DeriveID(timestamp time.Time, uniqueBytes [10]byte) ID {
	var id ID
	binary.BigEndian.PutUint64(id[:], uint64(timestamp.UnixMilli())<<16)
	copy(id[6:], uniqueBytes[:])
	id[6] = id[6]&0x0F | 0x70 // version 7
	id[8] = id[8]&0x3F | 0x80 // RFC 9562 variant
	return id
}

// ParseID parses text as a hyphenated UUIDv7.
func ParseID(text string) (ID, error) {
	var id ID
	err := id.UnmarshalText([]byte(text))
	return id, err
}

// Time returns the timestamp of id.
func (id ID) Time() time.Time {
	return time.UnixMilli(int64(binary.BigEndian.Uint64(id[:]) >> 16))
}

// IsZero reports whether the ID is unset.
func (id ID) IsZero() bool { return id == ID{} }

func (id ID) String() string { return uuid.UUID(id).String() }

// MarshalText encodes id as a hyphenated UUID.
func (id ID) MarshalText() ([]byte, error) { return uuid.UUID(id).MarshalText() }

// UnmarshalText decodes a hyphenated UUIDv7.
func (id *ID) UnmarshalText(text []byte) error {
	parsedUUID, err := uuid.Parse(string(text))
	version := parsedUUID[6] >> 4
	variant := parsedUUID[8] >> 6
	if err != nil || len(text) != 36 || version != 7 || variant != 0b10 {
		return errInvalidID
	}
	*id = ID(parsedUUID)
	return nil
}
