package outbound_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/internal/outbound"
)

// CheckAddress and CheckURL are pure functions, so this test opens no connection.
func TestCheckAddressAndCheckURLRejectUnsafeDestinations(t *testing.T) {
	for address, isAllowed := range map[string]bool{
		"203.0.113.9": true, "10.1.2.3": true, "127.0.0.1": true, "::1": true, "2001:db8::1": true,
		"169.254.169.254": false, "::ffff:169.254.0.1": false, "fe80::1%eth0": false, "fd00:ec2::254": false, "0.0.0.0": false, "::": false, "224.0.0.1": false,
	} {
		assert.Equal(t, isAllowed, outbound.CheckAddress(netip.MustParseAddr(address)) == nil, address)
	}
	for url, isAllowed := range map[string]bool{
		"https://erp.example.com/SECRET": true, "http://localhost:9/SECRET": true, "http://127.0.0.1/SECRET": true,
		"http://erp.example.com/SECRET": false, "https://me:SECRET@erp.example.com": false, "https://169.254.0.1/SECRET": false, "file:///SECRET": false, "SECRET\n": false,
	} {
		if err := outbound.CheckURL(url); isAllowed {
			assert.NoError(t, err)
		} else if assert.Error(t, err, url) {
			assert.NotContains(t, err.Error(), "SECRET")
		}
	}
}
