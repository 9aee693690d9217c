// Package migrating holds the tests of what docs/migrating.md says about Watermill.
// They are in this module so that the library does not depend on it.
package migrating
