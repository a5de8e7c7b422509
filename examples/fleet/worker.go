package main

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/priority"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/redislimit"
)

// The vendor's limits, as it states them.
const (
	accountLimits = "25/s"
	streams       = 8
	largeLimits   = "5k tokens/s burst 5k, 15k tokens/day"
	smallLimits   = "20k tokens/s burst 20k"
)

// Cost is the most that a prompt can take. What it really took is settled afterwards.
func (p prompt) Cost() quota.Cost { return quota.Cost{"tokens": p.maxTokens} }

// work is one process of the fleet. It answers chats and does bulk work until ctx ends.
func work(ctx context.Context, client *redis.Client, vendor api) error {
	store, err := redislimit.New(client, redislimit.Config{Prefix: "fleet:"})
	if err != nil {
		return err
	}
	defer store.Close()
	account, err := quota.New(quota.Config{Limits: quota.MustParse(accountLimits), InFlight: streams, Store: store, Key: vendor.url})
	if err != nil {
		return err
	}
	defer account.Close() // and so the models' Quotas

	large, err := newModel(ctx, account, "large", largeLimits, vendor)
	if err != nil {
		return err
	}
	defer large.Close()
	small, err := newModel(ctx, account, "small", smallLimits, vendor)
	if err != nil {
		return err
	}
	defer small.Close()

	// Chats want the large model, and fall over to the small one if that would take too long.
	chat := func(p prompt) error {
		err := large.Do(ctx, "chat", p)
		if errors.Is(err, sluice.ErrDropped) {
			err = small.Do(ctx, "chat", p)
		}
		return err
	}
	bulk := func(p prompt) error { return small.Do(ctx, "bulk", p) }
	return makeTraffic(ctx, chat, bulk)
}

// newModel returns a Dispatcher for one model, under its own limits and the account's.
func newModel(ctx context.Context, account *quota.Quota, name, limits string, vendor api) (*priority.Dispatcher[prompt], error) {
	q, err := quota.New(quota.Config{Parent: account, Key: name, Limits: quota.MustParse(limits), MaxWait: 5 * time.Second})
	if err != nil {
		return nil, err
	}
	return priority.New(ctx, priority.Config[prompt]{
		Limits:  priority.Limits{Tiers: []priority.Tier{{Name: "chat"}, {Name: "bulk"}}},
		Workers: streams,
		Limiter: q,
	}, func(ctx context.Context, p prompt) error {
		used, err := vendor.complete(ctx, name, p)
		if refusal, ok := errors.AsType[*refusedError](err); ok {
			return sluice.RetryAfter(refusal.wait, err)
		} else if err != nil {
			return err
		}
		return quota.Settle(ctx, quota.Cost{"tokens": used})
	})
}
