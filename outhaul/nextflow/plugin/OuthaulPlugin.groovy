package nextflow.outhaul

import groovy.json.JsonSlurper
import nextflow.plugin.BasePlugin
import org.pf4j.PluginWrapper

class OuthaulPlugin extends BasePlugin {

    /** What `outhaul nextflow run` tells the plugin. Empty where something else started Nextflow. */
    static final Map LAUNCH = new JsonSlurper().parseText(System.getenv('OUTHAUL_NEXTFLOW_LAUNCH') ?: '{}')

    static volatile Publishing publishing

    OuthaulPlugin(PluginWrapper wrapper) {
        super(wrapper)
    }

    @Override
    void start() {
        super.start()
        Seam.allowOurScope()
        if (LAUNCH) {
            Seam.restorePluginsDefault(LAUNCH.pluginsDefault)
        }
    }

    /** A run that failed waits for its copies only here, once Nextflow has killed its other tasks. */
    @Override
    void stop() {
        publishing?.shutdown()
        super.stop()
    }

}
