package gateway

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/wire"
	pb "github.com/trestle-ml/trestle/services/gateway/servingproto"
	"github.com/trestle-ml/trestle/services/gateway/shelf"
)

// ReadConfig reads one of Serving's configuration files.
func ReadConfig(path string, into proto.Message) error {
	text, err := os.ReadFile(path)
	if err == nil {
		err = prototext.Unmarshal(text, into)
	}
	if err != nil {
		return status.Invalidf("cannot read %s: %w", path, err)
	}
	return nil
}

// settings are a model's configuration, checked.
type settings struct {
	*pb.ModelConfig
	shelf *shelf.Shelf
}

func checkModel(config *pb.ModelConfig) (*settings, error) {
	if err := wire.CheckName(config.GetName()); err != nil {
		return nil, err
	}
	if platform := config.GetModelPlatform(); platform != "" && platform != "tensorflow" || config.GetModelType() == pb.ModelConfig_OTHER {
		return nil, status.Errorf(status.Unsupported, `the only model_platform is "tensorflow", got %q`, platform)
	}
	base, err := shelf.Open(config.GetBasePath())
	return &settings{config, base}, err
}

// Configure replaces the list of model folders, and waits until their versions are available. The first
// configuration waits for base paths that are still empty or missing, and later ones fail on them.
func (g *Gateway) Configure(ctx context.Context, config *pb.ServerConfig, first bool) error {
	if config.GetModelConfigList() == nil {
		return status.Invalidf("the configuration has no model_config_list")
	}
	wanted := map[string]*settings{}
	for _, model := range config.GetModelConfigList().GetConfig() {
		if wanted[model.GetName()] != nil {
			return status.Invalidf("the configuration lists model %q twice", model.GetName())
		}
		s, err := checkModel(model)
		if err == nil && !first {
			err = g.checkLabels(model)
		}
		if err != nil {
			return fmt.Errorf("model %q: %w", model.GetName(), err)
		}
		wanted[model.GetName()] = s
	}
	changed, err := g.apply(wanted)
	if err != nil {
		return err
	}
	waits, waiting := errgroup.WithContext(ctx)
	for _, f := range changed {
		waits.Go(func() error { return f.await(waiting, first) })
	}
	if err := waits.Wait(); err != nil || !first || g.config.EarlyLabels {
		return err
	}
	for _, f := range changed {
		if err := f.checkLabels(wanted[f.name].GetVersionLabels(), nil); err != nil {
			return err
		}
	}
	return nil
}

// checkLabels refuses to point a label at a version that cannot answer.
func (g *Gateway) checkLabels(model *pb.ModelConfig) error {
	f := g.folder(model.GetName())
	if f == nil {
		f = &folder{name: model.GetName()}
	}
	return f.checkLabels(model.GetVersionLabels(), func(label string, number int64, old map[string]int64) bool {
		was, existed := old[label]
		return existed && was == number || !existed && g.config.EarlyLabels
	})
}

// apply hands each folder its settings, and returns those that are new or changed.
func (g *Gateway) apply(wanted map[string]*settings) (changed []*folder, err error) {
	g.configuring.Lock()
	defer g.configuring.Unlock()
	if g.draining.Load() {
		return nil, status.Errorf(status.Unavailable, "the gateway is stopping")
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for name, s := range wanted {
		if g.folders[name] == nil {
			g.folders[name] = newFolder(g, name)
			g.background.Go(g.folders[name].follow)
		}
		if s.GetLoggingConfig() != nil {
			g.config.Logger.Warn("logging_config has no effect: Trestle writes no request log", "model", name)
		}
	}
	for name, f := range g.folders {
		if f.configure(wanted[name]) {
			changed = append(changed, f)
		}
	}
	return changed, nil
}

// folder returns nil for a name that no configuration has had.
func (g *Gateway) folder(name string) *folder {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.folders[name]
}

func (g *Gateway) allFolders() []*folder {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return slices.Collect(maps.Values(g.folders))
}
