package solver_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/validator/analysis/internal/solver"
)

const (
	variableCount = 4
	cellCount     = 5
)

func generateSet(r *rand.Rand) (set solver.Set, isMember []bool) {
	for cell := range solver.Cell(cellCount) {
		isMember = append(isMember, r.IntN(2) == 0)
		if isMember[cell] {
			set = set.AppendRange(cell, cell+1)
		}
	}
	return set, isMember
}

func TestSetOperationsMatchBooleanSlices(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for range 2000 {
		a, isInA := generateSet(r)
		b, isInB := generateSet(r)
		var intersection, union, difference solver.Set
		for cell := range solver.Cell(cellCount) {
			require.Equal(t, isInA[cell], a.Has(cell))
			for set, in := range map[*solver.Set]bool{&intersection: isInA[cell] && isInB[cell], &union: isInA[cell] || isInB[cell], &difference: isInA[cell] && !isInB[cell]} {
				if in {
					*set = set.AppendRange(cell, cell+1)
				}
			}
		}
		require.True(t, slices.Equal(intersection, a.Intersect(b)) && slices.Equal(union, a.Union(b)) && slices.Equal(difference, a.Subtract(b)), "%v, %v", a, b)
		require.Equal(t, len(intersection) > 0, a.Intersects(b))
	}
}

// generateFormula returns a random formula and an independent evaluator for it.
func generateFormula(r *rand.Rand, s *solver.Space, depth int) (*solver.Formula, func(solver.Point) bool) {
	if depth == 0 {
		variable := r.IntN(variableCount)
		set, isMember := generateSet(r)
		return s.In(solver.Variable(variable), set), func(p solver.Point) bool { return isMember[p[variable]] }
	}
	a, isInA := generateFormula(r, s, depth-1)
	b, isInB := generateFormula(r, s, r.IntN(min(depth, 3)))
	switch r.IntN(3) {
	case 0:
		return s.And(a, b), func(p solver.Point) bool { return isInA(p) && isInB(p) }
	case 1:
		return s.And(a.Not(), b).Not(), func(p solver.Point) bool { return isInA(p) || !isInB(p) }
	}
	return s.Or(a, b), func(p solver.Point) bool { return isInA(p) || isInB(p) }
}

func TestSolveMatchesExhaustiveSearch(t *testing.T) {
	countByResult := map[solver.Answer]int{}
	for seed := range uint64(1500) {
		r := rand.New(rand.NewPCG(seed, 0))
		s := solver.NewSpace()
		for range variableCount {
			s.AddVariable(cellCount)
		}
		var formulas []*solver.Formula
		var oracles []func(solver.Point) bool
		for range 1 + r.IntN(14) {
			formula, oracle := generateFormula(r, s, r.IntN(16))
			formulas = append(formulas, formula)
			oracles = append(oracles, oracle)
		}
		s.RemainingSteps = 1 << 30
		box, solverResult := s.SolveFormulas(nil, formulas...)
		countByResult[solverResult]++
		isCandidate := map[int]bool{}
		for _, i := range s.NewPrefilter(formulas).FindCandidates(formulas[0], len(formulas)) {
			isCandidate[i] = true
		}
		conjunction := s.And(formulas...)
		expected := solver.Unsatisfiable
		for n := range solver.Cell(cellCount * cellCount * cellCount * cellCount) {
			point := solver.Point{n % cellCount, n / cellCount % cellCount, n / cellCount / cellCount % cellCount, n / cellCount / cellCount / cellCount}
			isSatisfied := !slices.ContainsFunc(oracles, func(oracle func(solver.Point) bool) bool { return !oracle(point) })
			if isSatisfied {
				expected = solver.Satisfiable
			}
			for i := 1; i < len(formulas); i++ {
				if !isCandidate[i] && oracles[0](point) && oracles[i](point) {
					require.Fail(t, "the prefilter excluded a formula that is consistent with formulas[0]", "seed %d", seed)
				}
			}
			isInBox := box != nil && box[0].Has(point[0]) && box[1].Has(point[1]) && box[2].Has(point[2]) && box[3].Has(point[3])
			if isInBox && !isSatisfied || isSatisfied != s.IsSatisfied(conjunction, point) || isSatisfied != s.FindSatisfyingCells(1, point, formulas...).Has(point[1]) {
				require.Fail(t, "solver result differs from the oracle", "seed %d, %v", seed, point)
			}
		}
		require.Equal(t, expected, solverResult, "seed %d", seed)
	}
	assert.Greater(t, min(countByResult[solver.Satisfiable], countByResult[solver.Unsatisfiable]), 300)
}

func TestBackjumpingSkipsUnrelatedDecisions(t *testing.T) {
	s := solver.NewSpace()
	addBoolean := func() *solver.Formula { return s.In(s.AddVariable(2), solver.NewSingleton(1)) }
	x := addBoolean()
	y := addBoolean()
	formulas := []*solver.Formula{s.Or(x, y), s.Or(x.Not(), y), s.Or(x, y.Not()), s.Or(x.Not(), y.Not())}
	for range 200 {
		formulas = slices.Concat([]*solver.Formula{s.Or(addBoolean(), addBoolean())}, formulas, []*solver.Formula{s.Or(addBoolean(), addBoolean())})
	}
	s.RemainingSteps = 20_000
	_, solverResult := s.SolveFormulas(nil, formulas...)
	assert.Equal(t, solver.Unsatisfiable, solverResult)

	s.RemainingSteps = 100
	_, solverResult = s.SolveFormulas(nil, formulas...)
	assert.Equal(t, solver.Undecided, solverResult, "an exhausted step budget must yield Undecided")
}
