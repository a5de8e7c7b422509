// Package systemtest holds the tests that span Sluice's packages: the soak, a busy machine, a
// stopped process, and the programs and links in the docs.
package systemtest
