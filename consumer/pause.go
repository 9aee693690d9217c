package consumer

import (
	"fmt"

	"github.com/ferry/ferry/internal/route"
)

// Pause stops a subscription in this process, until [Consumer.Resume]: it fetches
// nothing and starts nothing. It stays in its group and keeps the messages that
// it holds. Pause does not wait for running handlers, so one may call it. It may
// come before [Consumer.Run], but not before the subscription has its handler.
func (c *Consumer) Pause(subscription string) error { return c.setPaused(subscription, true) }

// Resume undoes [Consumer.Pause], however often that was called.
func (c *Consumer) Resume(subscription string) error { return c.setPaused(subscription, false) }

func (c *Consumer) setPaused(name string, paused bool) error {
	if _, err := route.Subscription(c.cfg, name); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.handlers[name]
	if h == nil {
		return fmt.Errorf("subscription %s has no handler: call Handle first", name)
	}
	h.paused.Store(paused)
	if s := c.current.find(name); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.source != nil {
			s.steer()
			s.dispatch()
		}
	}
	return nil
}
