package nextflow.outhaul

import ch.qos.logback.core.filter.Filter
import ch.qos.logback.core.spi.FilterReply
import groovy.transform.CompileStatic
import groovy.transform.Memoized
import groovy.transform.TupleConstructor
import groovy.util.logging.Slf4j
import java.lang.reflect.Field
import java.lang.reflect.Proxy
import java.nio.file.Files
import java.nio.file.Path
import java.util.concurrent.ConcurrentHashMap
import java.util.concurrent.ExecutorService
import nextflow.NF
import nextflow.Session
import nextflow.SysEnv
import nextflow.executor.ExecutorFactory
import nextflow.extension.FilesEx
import nextflow.plugin.Plugins
import nextflow.trace.TraceObserverFactory
import nextflow.util.Duration
import nextflow.util.MemoryUnit
import org.codehaus.groovy.runtime.ConversionHandler
import org.slf4j.LoggerFactory
import sun.misc.Signal  // codenarc-disable-line ImportFromSunPackages

/**
 * All that touches Nextflow's insides. Calls into it are dynamic, so that one build serves many releases.
 * What runs for each file is static, since it holds up the threads that start tasks.
 */
@Slf4j
class Seam {

    static final String HAS_MOVED =
        'outhaul: this Nextflow publishes in a way that outhaul does not know, so it makes its own copies; ' +
        'a later outhaul may know it'

    private static final List<String> RULE_FIELDS =
        ['mode', 'overwrite', 'failOnError', 'contentType', 'storageClass']
    private static final Map<String, Field> FIELDS = new ConcurrentHashMap<>()
    private static final ThreadLocal<Tuple2<Object, Map>> LAST_RULE = new ThreadLocal<>()

    final Session session
    final Map config
    long longestWaitMs

    Seam(Session session) {
        this.session = session
        config = plain(session.config.subMap(['outhaul', 'aws', 'nextflow', 'workflow']))
    }

    /** Later releases warn of a scope with no class of theirs, and earlier ones of that very class. */
    static void allowOurScope() {
        def filter = { event ->
            boolean isOurs = event.message?.startsWith("Unrecognized config option 'outhaul.")
            return isOurs ? FilterReply.DENY : FilterReply.NEUTRAL
        } as Filter
        LoggerFactory.getLogger('ROOT').iteratorForAppenders().each { it.addFilter(filter) }
    }

    static void restorePluginsDefault(String theirs) {
        SysEnv.push((SysEnv.get() + [NXF_PLUGINS_DEFAULT: theirs]).findAll { it.value != null })
    }

    /** As JSON can hold it. */
    @CompileStatic
    static Object plain(Object value) {
        switch (value) {
            case null: case Boolean: case Integer: case Long: case BigDecimal: return value
            case Number: return Double.isFinite(value as double) ? value : null
            case Path: return uriOf((Path) value)
            case Duration: return "${(value as Duration).millis}ms".toString()
            case MemoryUnit: return (value as MemoryUnit).bytes
            case Collection: return (value as Collection).collect { plain(it) }
            // By key, since the config gives a secret's value only then.
            case Map: return (value as Map).collectEntries { key, _ -> [key, plain((value as Map).get(key))] }
            default: return value.toString()
        }
    }

    /** Nextflow searches its plugins for each bucket path's URI, so it is asked only for the folder's. */
    @CompileStatic
    static String uriOf(Path path) {
        Path folder = path.fileSystem.provider().scheme == 's3' ? path.parent : null
        return folder == null ? FilesEx.toUriString(path) : uriOfFolder(folder) + path.fileName.toString()
    }

    /** Tasks inherit the wrapper's variables, which may hold a password, and mislead a nested Nextflow. */
    void hideWrapperFromTasks(String theirs) {
        session.config.env = session.config.env ?: [:]
        session.config.env.putIfAbsent('NXF_PLUGINS_DEFAULT', theirs ?: 'true')
        session.config.env.putIfAbsent('OUTHAUL_NEXTFLOW_LAUNCH', '{}')
    }

    /** Those that the config implies, which NXF_PLUGINS_DEFAULT had displaced. Returns their observers. */
    List startInferredPlugins() {
        def facade = Plugins.INSTANCE
        def inferred = facade.defaultPluginsConf(session.config).findAll { it && !facade.isStarted(it.id) }
        if (!inferred) {
            return []
        }
        facade.start(inferred)
        field(session, 'executorFactory').set(session, new ExecutorFactory(Plugins.manager))
        def observersOf = { Class kind ->
            inferred.collectMany { Plugins.manager.getExtensions(kind, it.id)*.create(session).flatten() }
        }
        if (session.hasProperty('observersV2') && session.observersV2) {  // some releases make these first
            session.observersV2.addAll(observersOf(classNamed('nextflow.trace.TraceObserverFactoryV2')))
        }
        return observersOf(TraceObserverFactory)
    }

    /** Returns Nextflow's own pool. If this throws, nothing has been replaced. */
    ExecutorService replacePool(ExecutorService ours) {
        classNamed('nextflow.processor.PublishDir').getDeclaredMethod('notifyFilePublish', Path, Path)
        ExecutorService theirs = session.publishDirExecutorService()
        Field memo = Session.declaredFields.find { it.name =~ /memoized.*publishDirExecutorService/ }
        def (cache, manager) = [read(read(session, memo?.name), 'cache'), read(session, 'publishPoolManager')]
        if (!cache.get([]).is(theirs) || !read(manager, 'executorService').is(theirs)) {
            throw new NoSuchFieldException('the publishing pool')
        }
        longestWaitMs = read(manager, 'maxAwait').millis
        cache.put([], ours)
        field(manager, 'executorService').set(manager, ours)
        return theirs
    }

    /** What PublishDir's closure would copy, or null if this is no such closure. */
    @CompileStatic
    Copy copyIn(Runnable work) {
        try {
            def handler = work instanceof Proxy ? (ConversionHandler) Proxy.getInvocationHandler(work) : null
            Closure closure = (Closure) (handler == null ? work : handler.delegate)
            Path source = ((Reference<Path>) read(closure, 'source')).get()
            Path target = ((Reference<Path>) read(closure, 'destination')).get()
            if (!closure.owner.is(LAST_RULE.get()?.v1)) {
                LAST_RULE.set(new Tuple2<Object, Map>(closure.owner, optionsOf(closure.owner)))
            }
            Map description = LAST_RULE.get().v2 + [source: uriOf(source), target: uriOf(target)]
            description.contentType = description.contentType == true ? Files.probeContentType(source) :
                description.contentType ?: null
            return new Copy(closure.owner, source, target, description)
        } catch (ReflectiveOperationException | GroovyRuntimeException | ClassCastException e) {
            log.debug('outhaul cannot read a copy', e)
            return null
        }
    }

    Map taskOf(handler, trace) {
        def (task, machine) = [handler.task, trace.machineInfo]
        def more = [executor: trace.executorName, machineType: machine?.type, cloudZone: machine?.zone]
        more.priceModel = machine?.priceModel
        // Only later releases have these.
        more += ['numSpotInterruptions', 'gpuMetrics']
            .findAll { trace.respondsTo("get${it.capitalize()}") }
            .collectEntries { [it, trace."get${it.capitalize()}"()] }
        def outputs = task.outputs.values().flatten().grep(Path).findAll { it.startsWith(task.targetDir) }
        return plain(hash: task.hash, trace: trace.store + more, inputs: task.inputFilesMap, outputs: outputs)
    }

    /** Measuring fails a task that cannot find `ps`, and nothing says whether a container has it. */
    boolean canMeasureTasks() {
        boolean mayUseContainers = session.containerConfig?.enabled || session.config.bucketDir ||
            session.workDir.fileSystem.provider().scheme != 'file' || 'k8s' in session.config.keySet() ||
            session.config.navigate('process.executor') == 'k8s'
        return !mayUseContainers && System.getenv('PATH')?.tokenize(':')?.any { new File(it, 'ps').exists() }
    }

    /** Nextflow's own handlers only abort the session, which says nothing if it was aborted already. */
    void onSignal(Closure action) {
        ['INT', 'TERM', 'HUP'].each { String name ->
            def theirs
            theirs = Signal.handle(new Signal(name)) { Signal signal ->
                action()
                theirs.handle(signal)
            }
        }
    }

    protected static Class classNamed(String name) {
        return Session.classLoader.loadClass(name)
    }

    @Memoized(maxCacheSize = 1000)
    protected static String uriOfFolder(Path folder) {
        return FilesEx.toUriString(folder).replaceFirst('/?\\z', '/')
    }

    @CompileStatic
    protected static Object read(Object owner, String name) {
        return field(owner, name).get(owner)
    }

    @CompileStatic
    protected static Field field(Object owner, String name) {
        String key = owner?.getClass()?.name + '.' + name
        for (Class kind = owner?.getClass(); kind && !FIELDS.containsKey(key); kind = kind.superclass) {
            kind.declaredFields.find { it.name == name }?.with { FIELDS[key] = it.tap { accessible = true } }
        }
        if (!FIELDS.containsKey(key)) {
            throw new NoSuchFieldException(key)
        }
        return FIELDS[key]
    }

    /** `overwrite` is null where it is false only because the task was cached. */
    private Map optionsOf(rule) {
        def (task, tags) = [read(rule, 'task'), read(rule, 'tags')]
        def options = RULE_FIELDS.collectEntries { [it, read(rule, it)] }
        if (rule.overwrite == false && task?.cached) {
            def same = task.config.getPublishDir().findAll { it.path == rule.path }
                .findAll { it.pattern == rule.pattern }
            options.overwrite = same.any { it.overwrite == false } ? false : null
        }
        boolean hasTags = tags != null && rule.path.fileSystem.provider().scheme != 'file'
        return plain(options + [tags: hasTags ? rule.resolveTags(tags) : null, task: task?.hash])
    }

    @TupleConstructor
    static class Copy {

        final Object rule
        final Path source
        final Path target
        final Map description

        boolean mustSucceed() {
            return NF.strictMode || description.failOnError
        }

        /** To lineage, Platform's reports and other plugins. */
        void announce() {
            rule.notifyFilePublish(target, source)
        }

    }

}
