package systemtest

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/filelimit"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/redislimit"
)

// The fields of an embedded struct are promoted even if its own name is not exported.
func TestStoresExportNoField(t *testing.T) {
	for _, store := range []reflect.Type{
		reflect.TypeFor[meter.Store](), reflect.TypeFor[filelimit.Store](), reflect.TypeFor[redislimit.Store](), reflect.TypeFor[redislimit.Replica](),
	} {
		for _, field := range reflect.VisibleFields(store) {
			assert.False(t, field.IsExported(), "%v.%s", store, field.Name)
		}
	}
}
