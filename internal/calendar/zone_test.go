package calendar

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLoadZoneRefusesWhatIsNoZoneEverywhere(t *testing.T) {
	for _, name := range []string{"Local", "localtime"} {
		_, err := LoadZone(name)
		require.ErrorContains(t, err, "differs from one machine to the next")
	}
	for _, name := range []string{"", "Europe/Berln", "PST", "UTC+8", "Europe", "zone.tab", "./UTC", "Europe//Berlin", "../UTC", "/UTC", " UTC"} {
		_, err := LoadZone(name)
		require.ErrorContains(t, err, `"`+name+`" is not among this machine's time zones: check its spelling`)
	}
}

func TestAMachineWithNoZonesIsToldHowToEmbedThem(t *testing.T) {
	err := unknownZone("Europe/Berlin", func(string) (*time.Location, error) { return nil, os.ErrNotExist })
	assert.Regexp(t, `"Europe/Berlin".*this machine has no time zones.*import _ "time/tzdata"`, err.Error())
}

func TestZoneOf(t *testing.T) {
	assert.Nil(t, ZoneOf("", Day))
	assert.Nil(t, ZoneOf("", Week))
	assert.Same(t, time.UTC, ZoneOf("", Month))
	assert.Same(t, load(t, "Asia/Tokyo"), ZoneOf("Asia/Tokyo", Day))
}

func TestParseZoneReadsNamesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		"utc": "UTC", "EUROPE/BERLIN": "Europe/Berlin", "america/los  angeles": "America/Los_Angeles", "etc/gmt+5": "Etc/GMT+5",
		"america/port-au-prince": "America/Port-au-Prince", "Europe/Isle Of Man": "Europe/Isle_of_Man",
	} {
		got, err := ParseZone(text)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	_, err := ParseZone("Antarctica/McMurdo")
	require.NoError(t, err)
	_, err = ParseZone("europe/berln")
	assert.ErrorContains(t, err, `"europe/berln"`, "it quotes what was typed")
}
