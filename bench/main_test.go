package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReplaceChangesOnlyTheNamedTable(t *testing.T) {
	const text = "Words.\n<!-- a -->\nold a\n<!-- end -->\nMore.\n<!-- b -->\nold b\n<!-- end -->\n"
	got, err := replace([]byte(text), "a", []byte("new a\n"))
	require.NoError(t, err)
	assert.Equal(t, "Words.\n<!-- a -->\nnew a\n\n<!-- end -->\nMore.\n<!-- b -->\nold b\n<!-- end -->\n", string(got))

	_, err = replace([]byte(text), "c", nil)
	assert.ErrorContains(t, err, "<!-- c -->")
}
