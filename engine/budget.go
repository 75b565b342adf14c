package engine

import (
	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// PerAgent is the value of Budget.Per that gives each agent its own bucket.
const PerAgent = "agent"

// MaxBudgetDecimals limits an amount's decimal digits, which bounds the length of a bucket's exact total.
const MaxBudgetDecimals = 18

// Budget is the JSON form of a limit over many requests. If Sum is empty it counts requests, if Per is empty it
// has one bucket, and if Window is zero its charges never expire.
type Budget struct {
	ID     string          `json:"id"`
	Sum    string          `json:"sum,omitzero"`
	Per    string          `json:"per,omitzero"`
	Window wire.Window     `json:"window,omitzero"`
	Max    jsonvalue.Value `json:"max"`
	Reason string          `json:"reason"`
}

type budget struct {
	*Budget
	sumPath, groupPath Path
	// valueSignal is the approval signal whose value the budget sums, or nil.
	valueSignal *Signal
}

// Charge is the amount that a permit would add to one budget bucket.
type Charge struct {
	*Budget
	// Bucket is the bucket's key in fold.NormalizeName form. The caller applies the semantics' FoldName before
	// storing it.
	Bucket string
	Amount jsonvalue.Number
	// TracksCurrency is true if the budget sums an approval signal's value. Currency is then that signal's
	// currency as the request wrote it, and is empty if the request states none.
	TracksCurrency bool
	Currency       string
}

// NewExceededResult returns the denial for a charge that would exceed b.Max.
func (b *Budget) NewExceededResult() *Result {
	return &Result{Code: wire.CodeBudgetExceeded, Rule: b.ID, Reason: b.Reason}
}

func (c *compiler) compileBudgets() (err error) {
	for i := range c.spec.Budgets {
		b := budget{Budget: &c.spec.Budgets[i]}
		if b.Sum != "" {
			b.sumPath, err = ParsePath(b.Sum)
		}
		if err == nil && b.Per != "" && b.Per != PerAgent {
			b.groupPath, err = ParsePath(b.Per)
		}
		if err != nil {
			return err
		}
		b.valueSignal = c.policy.findValueSignal(b.Sum)
		c.addUnboundPaths(b.sumPath, b.groupPath)
		c.policy.budgets = append(c.policy.budgets, b)
	}
	return nil
}

// GetBudgetCurrencyPath returns the request path from which budget's charges take their currency, or ""
// if budget does not sum an approval signal's value.
func (p *Policy) GetBudgetCurrencyPath(budget Budget) string {
	signal := p.findValueSignal(budget.Sum)
	if signal == nil {
		return ""
	}
	return signal.GetCurrencyPath()
}

// findValueSignal returns an approval signal whose value is at path, or nil. It prefers one that declares its currency.
func (p *Policy) findValueSignal(path string) (foundSignal *Signal) {
	for i := range p.Signals {
		signal := &p.Signals[i]
		if path != "" && signal.Spec.Value == path && (foundSignal == nil || foundSignal.Spec.Currency == "" && signal.Spec.Currency != "") {
			foundSignal = signal
		}
	}
	return foundSignal
}

func (b *budget) computeCharge(request *wire.Request, agent string) (Charge, *Result) {
	charge := Charge{Budget: b.Budget, Amount: countChargeAmount}
	if b.Per == PerAgent {
		charge.Bucket = fold.NormalizeName(agent)
	} else if b.Per != "" {
		name, denial := readRequiredName(&b.groupPath, request, "the budget "+b.ID)
		if denial != nil {
			return charge, denial
		}
		charge.Bucket = fold.NormalizeName(name)
	}
	if b.Sum != "" {
		amount, _ := b.sumPath.FindValue(request)
		charge.Amount = amount.Number()
		switch {
		case !amount.IsPresent():
			return charge, newDenial(wire.CodeSignalMissing, "%s is missing, and the budget %s requires a value at that path.", b.Sum, b.ID)
		case amount.Kind() != jsonvalue.KindNumber || charge.Amount.Compare(jsonvalue.Number{}) < 0 || charge.Amount.CountDecimals() > MaxBudgetDecimals:
			return charge, newDenial(wire.CodeSignalType, "The budget %s requires %s to be a non-negative number with at most %d decimals.", b.ID, b.Sum, MaxBudgetDecimals)
		}
	}
	if b.valueSignal != nil {
		charge.TracksCurrency = true
		charge.Currency = b.valueSignal.GetCurrency(request)
	}
	if charge.Amount.Compare(b.Max.Number()) > 0 {
		return charge, b.NewExceededResult()
	}
	return charge, nil
}

var countChargeAmount = jsonvalue.NewInteger(1)

// ComputeCharges returns the charge that a permit for request would add to each budget, or a denial if a charge
// is invalid or alone exceeds the maximum. The caller checks the charges against the stored totals.
func (p *Policy) ComputeCharges(request *wire.Request, agent string) (charges []Charge, denial *Result) {
	for i := range p.budgets {
		charge, denial := p.budgets[i].computeCharge(request, agent)
		if denial != nil {
			return nil, denial
		}
		charges = append(charges, charge)
	}
	return charges, nil
}
