package fold_test

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"iter"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"golang.org/x/text/unicode/norm"

	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/internal/text/ucd"
)

// foldWithToolchain and normalizeWithToolchain are FoldCase and NormalizeName as semantics 1 was released.
func foldWithToolchain(text string) string {
	return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, text)
}

func normalizeWithToolchain(name string) string {
	visibleText := strings.Map(func(r rune) rune {
		switch {
		case unicode.In(r, unicode.C, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point):
			return -1
		case unicode.Is(unicode.Dash, r):
			return '-'
		case r == '‘' || r == '’':
			return '\''
		}
		return r
	}, norm.NFKC.String(name))
	return foldWithToolchain(strings.TrimSpace(visibleText))
}

// generateTexts yields every code point, then seeded sequences of code points that interact under
// normalization, some with more combining marks than x/text allows in one segment.
// Above plane 1, where no character has a case or a look-alike, it advances by upperPlaneStride.
func generateTexts(upperPlaneStride rune) iter.Seq[string] {
	alphabet := []rune("aAjJiİıſ -–’\t\u00a0\u2028¨\u200b\u034f\u0378\U00040041\u0301\u0308\u030c\u0323\u0345\u0344ᾳΐνΝϲςаАёйВһ\u1100\u1161\u11a8가ﬁ㎒\uff9e\u0b47\u0b3e\u0f73")
	marks := []rune("\u0301\u0308\u0323\u0345\u0344\u200b\u0f73")
	return func(yield func(string) bool) {
		for r := range rune(0x110000) {
			if (r < 0x20000 || r%upperPlaneStride == 0) && !yield(string(r)) {
				return
			}
		}
		random := rand.NewPCG(17, 0)
		generateText := func(runes []rune, maxLength uint64) string {
			text := make([]rune, 1+random.Uint64()%maxLength)
			for i := range text {
				text[i] = runes[random.Uint64()%uint64(len(runes))]
			}
			return string(text)
		}
		for i := range 10_000 {
			text := generateText(alphabet, 8)
			if i%20 == 0 {
				text += generateText(marks, 100) + generateText(alphabet, 3)
			}
			if !yield(text) {
				return
			}
		}
	}
}

func TestPinnedFoldsEqualTheReleasedOnes(t *testing.T) {
	if unicode.Version != ucd.Version || norm.Version != ucd.Version {
		t.Skipf("the toolchain has Unicode %s, not %s", unicode.Version, ucd.Version)
	}
	for text := range generateTexts(1) {
		if fold.FoldCase(text) != foldWithToolchain(text) || fold.NormalizeName(text) != normalizeWithToolchain(text) || ucd.TrimSpace(text) != strings.TrimSpace(text) {
			t.Fatalf("%+q: FoldCase is %+q and NormalizeName is %+q; expected %+q and %+q", text, fold.FoldCase(text), fold.NormalizeName(text), foldWithToolchain(text), normalizeWithToolchain(text))
		}
	}
}

// A change to either digest means that recorded decisions no longer replay.
func TestFoldsHaveTheSameDigestUnderEveryToolchain(t *testing.T) {
	version1Hash, version2Hash := sha256.New(), sha256.New()
	for text := range generateTexts(61) {
		fmt.Fprintln(version1Hash, fold.FoldCase(text), fold.NormalizeName(text))
		fmt.Fprintln(version2Hash, fold.FoldName(text), fold.CleanText(text), fold.ReplaceLookalikes(text))
	}
	assert.Equal(t, "a068c21710f37c5f5167542f405eb9a6da05b6a8b9e8138a854e14b05979bdf0", hex.EncodeToString(version1Hash.Sum(nil)))
	assert.Equal(t, "8ea79c44e86246d95df117acf5dde32acba8996bf403f0e819e1b3cc31d2ac22", hex.EncodeToString(version2Hash.Sum(nil)))
}

func TestFoldNameIsIdempotentAndCoarserThanNormalizeName(t *testing.T) {
	for text := range generateTexts(61) {
		foldedText := fold.FoldName(text)
		if fold.FoldName(foldedText) != foldedText || fold.FoldName(fold.NormalizeName(text)) != foldedText {
			t.Fatalf("%+q folds to %+q, then to %+q, and its normalized form folds to %+q", text, foldedText, fold.FoldName(foldedText), fold.FoldName(fold.NormalizeName(text)))
		}
	}
}

func TestFoldNameEquatesLookalikesAndSpacing(t *testing.T) {
	for lookalike, ascii := range map[string]string{
		"2-А": "2-A", "АВЕКМНОРСТХУІЈЅ": "ABEKMHOPCTXYIJS", "авекмнорстхуіјѕ": "abekmhopctxyijs", "ΑΒΕΖΗΙΚΜΝΟΡΤΥΧ": "ABEZHIKMNOPTYX",
		"Zoё": "Zoë", "ᎪᎠ": "AD", "Shаdy\u200b\u00a0ＧmbH": "Shady GmbH", "\u0378E-1": "e-1",
		"INV  9": "INV 9", "INV\t9": "INV 9", "INV\u31649": "INV 9", "INV 9\u2800": "INV 9", "INV\u2800\u16809": "INV9",
	} {
		assert.Equal(t, fold.FoldName(ascii), fold.FoldName(lookalike), lookalike)
	}
}

func TestFoldNameKeepsTheLettersOfOneScriptDistinct(t *testing.T) {
	for _, alphabet := range []string{
		"abcdefghijklmnopqrstuvwxyz0123456789|!äåæçðñøßþ", "абвгґдеёєжзиіїйјклмнопрсѕтуүфхһцчшщъыьэюя", "αβγδεζηθικλμνξοπρστυφχψω", "אבגדהוזחטיכךלמםנןסעפףצץקרשת",
	} {
		letters := map[string]rune{}
		for _, letter := range alphabet {
			foldedText := fold.FoldName(string(letter))
			assert.NotContains(t, letters, foldedText, "%c", letter)
			letters[foldedText] = letter
		}
	}
	assert.NotEqual(t, fold.FoldName("rn"), fold.FoldName("m"))
}

func TestImitatesASCII(t *testing.T) {
	for name, expected := range map[string]bool{
		"inνoice-1": true, "νo-1": true, "ν\u043e-1": true, "ϲ-7": true, "Ϲ-7": true, "Sһady": true,
		"αν-8": false, "Αν. 8": false, "νο-1": false, "ν-1": false, "σ1": false, "һа-1": false,
		"invoice-1": false, "2-А": false, "ΙΝΥ-1": false, "Αννα": false, "Γιάννης 2": false, "Ольга-7": false, "Müller": false,
	} {
		assert.Equal(t, expected, fold.ImitatesASCII(name), name)
	}
}
