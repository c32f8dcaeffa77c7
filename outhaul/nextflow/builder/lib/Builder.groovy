import org.codehaus.groovy.control.CompilationUnit
import org.codehaus.groovy.control.CompilerConfiguration

/** Compiles the plugin against the Nextflow that runs this, and notes where that Nextflow keeps plugins. */
class Builder {

    static void build() {
        // The oldest Java that Nextflow runs on, since installs of several releases share their plugins.
        def config = new CompilerConfiguration(targetBytecode: '11', sourceEncoding: 'UTF-8')
        config.targetDirectory = new File('built/classes')
        def unit = new CompilationUnit(config, null, new GroovyClassLoader(Builder.classLoader))
        new File('source').eachFileMatch(~/.*\.groovy/) { File file -> unit.addSource(file) }
        unit.compile()
        def plugins = System.getenv('NXF_PLUGINS_DIR') ?: "${nextflow.Const.APP_HOME_DIR}/plugins"
        new File('plugins-folder').setText(plugins, 'UTF-8')
    }

}
