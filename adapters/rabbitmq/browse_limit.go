package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferry/ferry/internal/route"
)

const (
	defaultDeliveryLimit = 20

	// A letter's count shows only once it is taken, and giving it back raises it. So
	// even a refusal wears a letter, and a lower limit is refused before any is taken.
	leastDeliveryLimit = 1000

	maxArguments = 32 // more than the server compares
)

// mismatch reads the server's refusal to declare a queue that differs: the
// argument, and the value and type that it has.
var mismatch = regexp.MustCompile(`(?s)inequivalent arg '([\w-]+)' for queue .* but current is (?:none|'(.*)'|the value '(.*)' of type '(\w+)')$`)

// vet refuses another system's queue if reading it could cost a letter.
func (l *listing) vet(ctx context.Context) error {
	err := l.openChannel(ctx)
	if err == nil {
		_, err = l.inspect(ctx)
	}
	if err == nil {
		l.limit, err = l.deliveryLimit(ctx)
	}
	return err
}

// deliveryLimit returns the queue's limit, or 0 if it has none.
//
// AMQP shows a queue's arguments only in refusing a declaration, one at a time. So
// this declares it with what it has learnt so far, and with a limit that is sure to
// differ. The priority is invalid, so a queue that has just been deleted is not made.
func (l *listing) deliveryLimit(ctx context.Context) (int, error) {
	args := amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": "?", "x-max-priority": "?"}
	for range maxArguments {
		err := l.conn.call(ctx, func() error {
			_, err := l.channel.QueueDeclare(l.queue, true, false, false, false, args)
			return err
		})
		refusal, _ := errors.AsType[*amqp.Error](err)
		switch replyCode(err) {
		case amqp.PreconditionFailed:
		case amqp.AccessRefused:
			return 0, l.wouldWear("it may have a delivery limit, which only a user with the configure permission on it can see")
		default:
			return 0, err
		}
		found := mismatch.FindStringSubmatch(refusal.Reason)
		if found == nil { // a long name leaves no room for the rest
			break
		}
		switch name, value, kind := found[1], found[2]+found[3], found[4]; {
		case name == "x-queue-type" && value == "stream":
			return 0, errors.New("it is a stream, from which no letter can be removed: name a classic or a quorum queue")
		case name == "x-queue-type", name == "x-max-priority", name == "durable", name == "auto_delete": // a classic queue
			return 0, nil
		case name == "x-delivery-limit":
			return l.judge(value)
		default:
			args[name] = argument(value, kind)
		}
		if err := l.openChannel(ctx); err != nil {
			return 0, err
		}
	}
	return 0, l.wouldWear("the server did not say whether it has a delivery limit")
}

func argument(value, kind string) any {
	if kind == "bool" {
		return value == "true"
	}
	if n, err := strconv.ParseInt(value, 10, 64); err == nil && kind != "longstr" {
		return n
	}
	return value
}

func (l *listing) judge(value string) (int, error) {
	limit, err := strconv.Atoi(value)
	if err != nil {
		limit = defaultDeliveryLimit
	}
	if limit >= 0 && limit < leastDeliveryLimit {
		return 0, l.wouldWear(fmt.Sprintf("by its arguments, this quorum queue drops a letter that is given back more than %d times", limit))
	}
	return max(limit, 0), nil
}

func (l *listing) wouldWear(why string) error {
	return fmt.Errorf("reading could wear its letters out: %s: move them with a shovel to %q, to a classic queue or to one declared with x-delivery-limit: -1, and read them there",
		why, route.DeadLetters(l.sub))
}
