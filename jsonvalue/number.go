package jsonvalue

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
)

// Number is an exact decimal. Equal numbers compare equal with ==, regardless of notation. The zero value is 0.
type Number struct {
	// The number is 0.digits × 10^(|scale| - scaleBias), with the sign of scale. Numbers therefore
	// order by scale and then by digits, with no arithmetic.
	scale  int32
	digits string // no leading or trailing zeros
}

const scaleBias = 1 << 20

var (
	errTooManyDigits = fmt.Errorf("a number may have at most %d digits; send a long identifier as a string", MaxDigits)
	errExponentRange = fmt.Errorf("a number's exponent must be within ±%d", MaxExponent)
)

// ParseNumber parses text as a JSON number.
func ParseNumber(text string) (Number, error) {
	value, err := Parse([]byte(text))
	if err != nil || value.Kind() != KindNumber {
		return Number{}, fmt.Errorf("%q is not a number within the limits; write one such as 4800 or 12.50", text)
	}
	return value.Number(), nil
}

// NewInteger returns n as a Number.
func NewInteger(n int) Number {
	return newDecimal(strconv.Itoa(n), 0)
}

// parseNumberLiteral converts a syntactically valid JSON number literal, and enforces MaxDigits and MaxExponent.
func parseNumberLiteral(literal string) (Number, error) {
	mantissa := literal
	exponent := 0
	if exponentIndex := strings.IndexAny(literal, "eE"); exponentIndex >= 0 {
		var err error
		mantissa = literal[:exponentIndex]
		exponent, err = strconv.Atoi(literal[exponentIndex+1:])
		if err != nil || exponent > MaxExponent || exponent < -MaxExponent {
			return Number{}, errExponentRange
		}
	}
	if significand := strings.TrimLeft(mantissa, "-0."); len(significand)-strings.Count(significand, ".") > MaxDigits {
		return Number{}, errTooManyDigits
	}
	if len(mantissa) >= scaleBias/2 {
		return Number{}, errExponentRange
	}
	n := newDecimal(mantissa, exponent)
	if leadingExponent := n.getPointPosition() - 1; n.scale != 0 && (leadingExponent > MaxExponent || leadingExponent < -MaxExponent) {
		return Number{}, errExponentRange
	}
	return n, nil
}

func newDecimal(mantissa string, exponent int) Number {
	unsignedMantissa, isNegative := strings.CutPrefix(mantissa, "-")
	integerPart, fraction, _ := strings.Cut(unsignedMantissa, ".")
	digits := strings.TrimLeft(integerPart+fraction, "0")
	if digits == "" {
		return Number{}
	}
	scale := int32(scaleBias + len(digits) - len(fraction) + exponent)
	if isNegative {
		scale = -scale
	}
	return Number{scale: scale, digits: strings.TrimRight(digits, "0")}
}

// getPointPosition returns the position of the decimal point, counted from the first significant digit.
func (n Number) getPointPosition() int {
	return int(max(n.scale, -n.scale)) - scaleBias
}

// Compare returns -1, 0 or +1 if n is less than, equal to or greater than otherNumber.
func (n Number) Compare(otherNumber Number) int {
	switch {
	case n.scale != otherNumber.scale:
		return cmp.Compare(n.scale, otherNumber.scale)
	case n.scale < 0:
		return strings.Compare(otherNumber.digits, n.digits)
	default:
		return strings.Compare(n.digits, otherNumber.digits)
	}
}

// Add returns the exact sum.
func (n Number) Add(otherNumber Number) Number {
	a := n.toFixedPoint()
	b := otherNumber.toFixedPoint()
	if a != invalidFixedPoint && b != invalidFixedPoint {
		return newDecimal(strconv.FormatInt(a+b, 10), -fixedPointDecimals)
	}
	sum := new(big.Rat).Add(n.toRational(), otherNumber.toRational())
	decimalCount, _ := sum.FloatPrec()
	return newDecimal(sum.FloatString(decimalCount), 0)
}

// Add uses int64 fixed-point arithmetic with fixedPointDecimals decimals where possible, to avoid big.Rat.
const (
	fixedPointDecimals = 4
	invalidFixedPoint  = math.MinInt64
)

// toFixedPoint returns n × 10^fixedPointDecimals, or invalidFixedPoint if that is not an integer of at most 18 digits.
func (n Number) toFixedPoint() (units int64) {
	if n.scale == 0 {
		return 0
	}
	length := n.getPointPosition() + fixedPointDecimals
	if length > 18 || length < len(n.digits) {
		return invalidFixedPoint
	}
	for i := range length {
		units *= 10
		if i < len(n.digits) {
			units += int64(n.digits[i] - '0')
		}
	}
	return units * int64(cmp.Compare(n.scale, 0))
}

func (n Number) toRational() *big.Rat {
	r, _ := new(big.Rat).SetString(n.String())
	return r
}

// Negate returns -n.
func (n Number) Negate() Number { return Number{scale: -n.scale, digits: n.digits} }

// CountDecimals counts the digits after the decimal point.
func (n Number) CountDecimals() int {
	if n.scale == 0 {
		return 0
	}
	return max(0, len(n.digits)-n.getPointPosition())
}

// Int returns n as an int, and whether n is an integer in the range of int.
func (n Number) Int() (int, bool) {
	i, err := strconv.Atoi(n.String())
	return i, err == nil
}

// String returns the canonical form.
func (n Number) String() string {
	return string(n.appendCanonical(nil))
}

// appendCanonical appends n to buffer in the notation of RFC 8785, without rounding.
func (n Number) appendCanonical(buffer []byte) []byte {
	const zeros = "000000000000000000000"
	if n.scale == 0 {
		return append(buffer, '0')
	}
	if n.scale < 0 {
		buffer = append(buffer, '-')
	}
	digits := n.digits
	pointPosition := n.getPointPosition()
	switch {
	case len(digits) <= pointPosition && pointPosition <= 21:
		return append(append(buffer, digits...), zeros[:pointPosition-len(digits)]...)
	case 0 < pointPosition && pointPosition <= 21:
		return append(append(append(buffer, digits[:pointPosition]...), '.'), digits[pointPosition:]...)
	case -6 < pointPosition && pointPosition <= 0:
		return append(append(append(buffer, "0."...), zeros[:-pointPosition]...), digits...)
	}
	buffer = append(buffer, digits[0])
	if len(digits) > 1 {
		buffer = append(append(buffer, '.'), digits[1:]...)
	}
	buffer = append(buffer, 'e')
	if pointPosition > 0 {
		buffer = append(buffer, '+')
	}
	return strconv.AppendInt(buffer, int64(pointPosition-1), 10)
}
