// Package token signs and verifies execution tokens. An execution token is an EdDSA JWT that contains a permit's
// action and parameters.
package token

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/golang-jwt/jwt/v5"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Claims are the claims of an execution token. The issuer is the deployment id, and the subject is the agent name.
type Claims struct {
	jwt.RegisteredClaims
	wire.TokenPayload
}

// Key is an Ed25519 public key in the JWK format of RFC 8037.
type Key struct {
	Type      string `json:"kty"`
	Curve     string `json:"crv"`
	X         string `json:"x"`
	ID        string `json:"kid"`
	Use       string `json:"use"`
	Algorithm string `json:"alg"`
}

// KeySet is a JWKS.
type KeySet struct {
	Keys []Key `json:"keys"`
}

// NewPublicKey returns the JWK for the public key of privateKey. The key id is the RFC 7638 thumbprint.
func NewPublicKey(privateKey ed25519.PrivateKey) Key {
	x := base64.RawURLEncoding.EncodeToString(privateKey.Public().(ed25519.PublicKey))
	thumbprint := sha256.Sum256(fmt.Appendf(nil, `{"crv":"Ed25519","kty":"OKP","x":%q}`, x))
	return Key{
		Type:      "OKP",
		Curve:     "Ed25519",
		X:         x,
		ID:        base64.RawURLEncoding.EncodeToString(thumbprint[:]),
		Use:       "sig",
		Algorithm: jwt.SigningMethodEdDSA.Alg(),
	}
}

// SignToken returns the execution token for payload. Signing is deterministic, so a reissued token is identical to the
// first and is still accepted only once.
func SignToken(key ed25519.PrivateKey, deploymentID jsonvalue.Digest, agent, audience, decisionID string, payload wire.TokenPayload) (string, error) {
	registeredClaims := jwt.RegisteredClaims{
		Issuer: string(deploymentID), Subject: agent, Audience: jwt.ClaimStrings{audience}, ID: decisionID,
		IssuedAt: jwt.NewNumericDate(payload.DecidedAt), ExpiresAt: jwt.NewNumericDate(payload.DecidedAt.Add(wire.TokenLifetime)),
	}
	token := jwt.NewWithClaims(jwt.SigningMethodEdDSA, Claims{RegisteredClaims: registeredClaims, TokenPayload: payload})
	token.Header["kid"] = NewPublicKey(key).ID
	return token.SignedString(key)
}

// ErrUnknownKey is wrapped by the error for a token whose key is not in the set.
var ErrUnknownKey = errors.New("the token's signing key is not in the daemon's JWKS")

// VerifyToken verifies the signature, the expiry and the issuer of token, and returns its claims. The signing key
// must be in s.
func (s KeySet) VerifyToken(token string, deploymentID jsonvalue.Digest, options ...jwt.ParserOption) (*Claims, error) {
	options = append(options, jwt.WithValidMethods([]string{jwt.SigningMethodEdDSA.Alg()}), jwt.WithIssuer(string(deploymentID)), jwt.WithExpirationRequired(), jwt.WithStrictDecoding())
	claims := new(Claims)
	_, err := jwt.ParseWithClaims(token, claims, func(parsedToken *jwt.Token) (any, error) {
		for _, key := range s.Keys {
			if key.ID == parsedToken.Header["kid"] {
				publicKey, _ := base64.RawURLEncoding.DecodeString(key.X)
				return ed25519.PublicKey(publicKey), nil
			}
		}
		return nil, ErrUnknownKey
	}, options...)
	if err != nil {
		return nil, err
	}
	return claims, nil
}
