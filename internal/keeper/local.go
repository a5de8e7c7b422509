package keeper

import (
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/pace"
)

// local is the line.Supply of a Keeper with no Store. It charges a call as it starts.
type local limit.Set

func (l *local) at(m pace.Moment) *limit.Set {
	l.Late = m.Late
	return (*limit.Set)(l)
}

func (l *local) Offer(m pace.Moment, t *line.Ticket) line.Offer {
	due, tightest := l.at(m).Due(m.Now, t.Cost, t.Headroom)
	return line.Offer{Due: due, Chore: arith.Never, Limit: tightest}
}

func (l *local) Take(m pace.Moment, t *line.Ticket)           { t.Receipt = l.at(m).Charge(m.Now, t.Cost) }
func (l *local) Rest(pace.Moment) time.Duration               { return arith.Never }
func (l *local) Correct(m pace.Moment, c booking.Correction)  { l.at(m).Correct(m.Now, &c) }
func (l *local) Change(m pace.Moment, limits []booking.Limit) { l.at(m).Change(m.Now, limits) }
