package nextflow.outhaul

import groovy.util.logging.Slf4j
import nextflow.Session
import nextflow.trace.TraceObserver
import nextflow.trace.TraceObserverFactory

/** The one extension that Nextflow calls early enough, and that every release has. */
@Slf4j
class OuthaulFactory implements TraceObserverFactory {

    @Override
    Collection<TraceObserver> create(Session session) {
        def seam = new Seam(session)
        def observers = []
        try {
            if (OuthaulPlugin.LAUNCH) {
                seam.hideWrapperFromTasks(OuthaulPlugin.LAUNCH.pluginsDefault)
                observers += OuthaulPlugin.LAUNCH.pluginsDefault == 'false' ? [] : seam.startInferredPlugins()
            }
            boolean isOff = 'false'.equalsIgnoreCase(session.config.navigate('outhaul.enabled') as String)
            if (!isOff && !session.preview) {
                observers << (OuthaulPlugin.publishing = new Publishing(seam).tap { start() })
            }
        } catch (ReflectiveOperationException | GroovyRuntimeException | ClassCastException e) {
            log.debug('outhaul cannot stand in', e)
            log.warn(Seam.HAS_MOVED)
        }
        return observers
    }

}
