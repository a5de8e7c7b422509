package redislimit_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

// lua54 is a client's hook that runs scripts in testdata/server.lua, and lets their
// commands through to the server. It serves one call at a time.
type lua54 struct {
	run func(args []any) ([]int64, error)
}

func (lua54) DialHook(next redis.DialHook) redis.DialHook { return next }

func (lua54) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (l lua54) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() != "eval" { // EVALSHA gets the server's NOSCRIPT
			return next(ctx, cmd)
		}
		reply, err := l.run(cmd.Args()[1:])
		cmd.(interface{ SetVal([]int64) }).SetVal(reply)
		return err
	}
}

// lua54Client returns a client whose scripts run under Lua 5.4. It fails a call whose
// reply holds a float.
func lua54Client(t *testing.T, server *redistest.Server) *redis.Client {
	if _, err := exec.LookPath("lua5.4"); err != nil && os.Getenv("CI") == "" {
		t.Skip("needs lua5.4")
	}
	lua := exec.Command("lua5.4", "testdata/server.lua")
	lua.Stderr = os.Stderr
	in, err := lua.StdinPipe()
	require.NoError(t, err)
	out, err := lua.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, lua.Start())
	t.Cleanup(func() { in.Close(); _ = lua.Wait() })
	messages := json.NewDecoder(out)
	messages.UseNumber()

	client := server.Client()
	client.AddHook(lua54{run: func(args []any) (reply []int64, err error) {
		keys := 2 + args[1].(int)
		fmt.Fprintf(in, "%q,%s,%s\n", args[0], luaValue(args[2:keys]), luaValue(args[keys:]))
		for {
			var message []any
			if err := messages.Decode(&message); err != nil || message[0] == "error" {
				return nil, fmt.Errorf("%v: %w", message, err)
			} else if message[0] == "reply" {
				text, _ := json.Marshal(message[1])
				return reply, json.Unmarshal(text, &reply)
			}
			for i, word := range message {
				message[i] = fmt.Sprint(word)
			}
			fmt.Fprintln(in, luaValue(server.Admin.Do(bg, message[1:]...).Val()))
		}
	}})
	return client
}

func luaValue(value any) string {
	switch v := value.(type) {
	case nil:
		return "false"
	case int64:
		return fmt.Sprint(v)
	case []any:
		var parts []string
		for _, item := range v {
			parts = append(parts, luaValue(item))
		}
		return "{" + strings.Join(parts, ",") + "}"
	}
	return fmt.Sprintf("%q", value)
}
